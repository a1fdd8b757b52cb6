import random
import shutil
import struct
import subprocess

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from mirrors import (
    ETHERNET,
    FRAMES,
    LABEL,
    PACKETS,
    erspan_ii,
    erspan_iii,
    ethernet,
    frames_of,
    gre,
    ipv4,
    ipv6,
    udp,
    vxlan,
)
from polars.testing import assert_frame_equal

import fedsentry
from fedsentry.flows import tunnels, wire
from fedsentry.flows.listening import SNAP_BYTES
from fedsentry.flows.packets import MOST_TUNNELS
from fedsentry.flows.states import ACK, PSH, SYN
from fedsentry.flows.synthetic import ATTACKS, write_ward

A, B = wire.host("10.0.0.9"), wire.host("10.0.0.2")
IP_FRAMES = [
    wire.tcp(A, B, (40_000, 80), SYN, (0, 0), 0),
    wire.tcp(B, A, (80, 40_000), SYN | ACK, (0, 1), 0),
    wire.tcp(A, B, (40_000, 80), PSH | ACK, (1, 1), 1_400),
    ipv6(*udp(53, bytes(30))),
    wire.echo(A, B, False),
]
TALK = [*IP_FRAMES, wire.arp(A, B, False)]
MACS = ["orig_l2_addr", "resp_l2_addr"]


@pytest.fixture(scope="module")
def read_frames(read):
    """Read frames as they are, with none padded, or as far as `snap` bytes of each."""

    def read_frames(frames, snap=None, cuts=()):
        records = (struct.pack("<IIII", 1, n, len(f[:snap]), len(f)) + f[:snap] for n, f in enumerate(frames))
        return read(struct.pack("<IHH8xII", 0xA1B2C3D4, 2, 4, 65_535, 1) + b"".join(records), cuts=cuts)

    return read_frames


@pytest.fixture(scope="module")
def bare(read_frames):
    return read_frames(TALK)[0]


@pytest.mark.parametrize("wrap", FRAMES.values(), ids=FRAMES)
def test_mirrored_frames_give_the_flows_of_bare_ones_at_the_live_snap_length(read_frames, bare, wrap):
    flows, tally = read_frames(map(wrap, TALK), SNAP_BYTES)
    assert_frame_equal(flows, bare, check_exact=True)
    assert tally.notes() == []


@pytest.mark.parametrize("wrap", PACKETS.values(), ids=PACKETS)
def test_tunnelled_packets_give_the_same_flows_without_the_routers_addresses(read_frames, wrap):
    flows, _ = read_frames(wrap(frame[14:]) for frame in IP_FRAMES)
    assert flows.drop(MACS).equals(read_frames(IP_FRAMES)[0].drop(MACS))
    assert flows[MACS].unique().rows() == [(None, None)]


@pytest.mark.skipif(not shutil.which("tshark"), reason="needs tshark")
def test_tshark_finds_the_same_segment_inside_each_header(pcap):
    wrapped = {name: wrap(TALK[0]) for name, wrap in FRAMES.items()}
    wrapped |= {f"{name}, for IP": wrap(TALK[0][14:]) for name, wrap in PACKETS.items()}
    # tshark knows FabricPath by its addresses, expects a control word here, and leaves this frame type shut.
    for name in ("fabricpath", "pseudowire without control word", "erspan iii, for IP"):
        del wrapped[name]
    command = ["tshark", "-n", "-r", "-", "-d", "udp.port==8472,vxlan", "-T", "fields", "-e", "tcp.srcport"]
    data = pcap(enumerate(wrapped.values()))
    ports = subprocess.run(command, input=data, check=True, capture_output=True).stdout.decode().splitlines()
    assert [name for name, port in zip(wrapped, ports, strict=True) if port != "40000"] == []


def check_the_same_flows_and_alerts(read, pcap, run, capture, mirrored, names):
    detector = fedsentry.load(run)
    packets = list(frames_of(capture.read_bytes()))
    mirrored.write_bytes(capture.read_bytes())
    flows, _ = read(mirrored.read_bytes(), active_timeout=10)
    alerts = list(detector.alerts(mirrored))
    assert alerts
    for name in names:
        mirrored.write_bytes(pcap((time, FRAMES[name](frame)) for time, frame in packets))
        assert read(mirrored.read_bytes(), active_timeout=10)[0].equals(flows), name
        assert list(detector.alerts(mirrored)) == alerts, name


def test_a_mirrored_ward_gives_the_same_flows_and_alerts(read, pcap, wards, ward_run, tmp_path):
    names = ["erspan ii", "vxlan"]
    check_the_same_flows_and_alerts(read, pcap, ward_run, wards / "unseen.pcap", tmp_path / "m.pcap", names)


@pytest.mark.slow
def test_the_demos_capture_gives_the_same_flows_and_alerts_inside_each_header(read, pcap, ward_run, tmp_path):
    write_ward(tmp_path / "unseen.pcap", seed=0, attacks=list(ATTACKS), minutes=4)
    check_the_same_flows_and_alerts(
        read, pcap, ward_run, tmp_path / "unseen.pcap", tmp_path / "m.pcap", FRAMES
    )


@pytest.mark.parametrize("port", [4754, 4789, 4790, 6081, 8472, 37008])
def test_other_udp_on_a_tunnels_port_is_an_ordinary_flow(read_frames, port):
    draw = random.Random(port)
    no_such_name = b"\x08\x12\x81\x83\0\x01\0\0\0\0\0\0\x07example\x03org\0\0\x01\0\x01"
    payloads = [b"", b"\x08", bytes(100), no_such_name, *(draw.randbytes(80) for _ in range(300))]
    flows, tally = read_frames(ipv4(*udp(port, payload)) for payload in payloads)
    assert flows["id.resp_p", "orig_pkts"].rows() == [(port, len(payloads))]
    assert not tally.skipped


def test_a_scan_of_protocols_and_a_vpn_are_flows(read_frames):
    frames = [ipv4(proto, b"") for proto in (4, 41, 47, 97, 137)] + [
        ipv4(4, bytes(40)),
        ipv4(*gre(0x880B, bytes(40), 0x3001)),
    ]
    flows, tally = read_frames(frames)
    assert flows["orig_pkts"].sum() == len(frames)
    assert not tally.skipped


def test_a_pseudowire_is_told_from_ip_that_begins_alike(read_frames):
    frame = b"\x45\0\x12\x34\x56\x78" + TALK[0][6:]
    packet = wire.udp(wire.host("8.0.0.1"), B, (5_000, 53), 9)[14:]
    flows, _ = read_frames(ethernet(0x8847, LABEL + body) for body in (frame, packet))
    assert flows["id.orig_h"].to_list() == ["10.0.0.9", "8.0.0.1"]


def test_a_mirror_that_truncates_keeps_the_lengths(read_frames, bare):
    assert read_frames(FRAMES["erspan ii"](frame[:64]) for frame in TALK)[0].equals(bare)


@pytest.mark.parametrize(
    ("frame", "snap", "cause"),
    [
        (ipv4(*gre(0x8200, TALK[0])), None, "unknown payload"),
        (ipv4(*gre(ETHERNET, TALK[0], 0x4000)), None, "unknown payload"),
        (ipv4(*erspan_iii(TALK[0], 1 << 10)), None, "unknown payload"),
        (ipv4(*udp(37008, b"\x01\0\0\x12\x01" + bytes(40))), None, "unknown payload"),
        (ipv4(*vxlan(ethernet(0x88CC, bytes(40)))), None, "neither IP nor ARP"),
        (ipv4(*erspan_ii(TALK[0][:30])) + bytes(40), None, "cut short"),
        (ipv4(*erspan_ii(TALK[0])), 36, "cut short"),
        (ipv4(*vxlan(TALK[0])), 44, "cut short"),
        (ipv4(*vxlan(TALK[0])), 96, "cut short"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_tunnel_that_gives_no_packet_is_counted_and_is_no_flow(read_frames, frame, snap, cause):
    flows, tally = read_frames([frame], snap)
    assert flows.is_empty()
    assert [(cause in reason, count) for reason, count in tally.skipped.items()] == [(True, 1)]


def test_tunnels_are_opened_to_a_bounded_depth(read_frames):
    frames = [TALK[0]]
    for _ in range(MOST_TUNNELS + 1):
        frames.append(FRAMES["vxlan"](frames[-1]))
    flows, tally = read_frames(frames)
    assert flows["id.resp_p", "orig_pkts"].rows() == [(80, 5)]
    assert tally.skipped == {"inside more than 4 mirror or tunnel headers": 1}


def fragments(proto, body, source="198.51.100.1"):
    return [ipv4(proto, body[:1_000], 0x2000, source), ipv4(proto, body[1_000:], 125, source)]


def fragments_over_ipv6(proto, body):
    parts = ((1, body[:1_000]), (1_000, body[1_000:]))
    return [ipv6(44, struct.pack(">BxHI", proto, place, 7) + part) for place, part in parts]


@pytest.mark.parametrize("split", [fragments, fragments_over_ipv6])
@pytest.mark.parametrize("mirror", [erspan_ii, vxlan])
def test_the_first_fragment_of_a_mirrored_packet_stands_for_it(read_frames, split, mirror):
    frames = split(*mirror(TALK[2]))
    flows, tally = read_frames(frames, cuts=[24 + 16 + len(frames[0])])
    assert flows.equals(read_frames([TALK[2]])[0])
    assert [("later fragments" in reason, count) for reason, count in tally.skipped.items()] == [(True, 1)]


def test_fragments_between_other_hosts_are_still_a_flow(read_frames, monkeypatch):
    frames = [ipv4(*vxlan(TALK[0])), *fragments(*udp(53, bytes(1_400)), source="10.0.0.1")]
    assert read_frames(frames)[0]["proto"].to_list() == ["tcp", "udp", "unknown_transport"]
    # The pairs of hosts that are remembered are bounded.
    monkeypatch.setattr(tunnels, "_MOST_PATHS", 1)
    assert not read_frames([frames[0], *fragments(*vxlan(TALK[2]), source="10.0.0.1")])[1].skipped


@settings(max_examples=15)
@given(st.integers(0, 2**32))
def test_each_spoiled_packet_is_in_a_flow_or_counted_however_the_bytes_arrive(read_frames, seed):
    draw = random.Random(seed)
    frames = []
    for _ in range(300):
        frame = draw.choice(TALK)[:100]
        for wrap in draw.choices(list(FRAMES.values()), k=draw.randrange(3)):
            frame = wrap(frame)
        frame = bytearray(frame)
        for _ in range(draw.randrange(3)):
            frame[draw.randrange(len(frame))] = draw.choice([0, 1, 255, draw.randrange(256)])
        frames.append(bytes(frame[: draw.choice([None, None, draw.randrange(len(frame))])]))
    whole, tally = read_frames(frames)
    pieces, tally_of_pieces = read_frames(frames, cuts=draw.sample(range(20_000), 3))
    assert_frame_equal(pieces, whole, check_exact=True)
    assert tally_of_pieces == tally
    assert (whole["orig_pkts"] + whole["resp_pkts"]).sum() + tally.skipped.total() == tally.packets == 300
