import gzip
import io
import random
import shutil
import struct
import subprocess

import numpy as np
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from polars.testing import assert_frame_equal

from fedsentry.errors import FedsentryError
from fedsentry.flows import table, wire, with_community_id
from fedsentry.flows.states import ACK, FIN, PSH, RST, SYN

A, B, C = (wire.host(f"10.0.0.{n}") for n in (9, 2, 3))
ENDPOINTS = ["id.orig_h", "id.orig_p", "id.resp_h", "id.resp_p", "proto"]


def out(flags, size=0, sequence=0, port=40_000):
    return wire.tcp(A, B, (port, 80), flags, (sequence, 0), size)


def back(flags, size=0, sequence=0, port=40_000):
    return wire.tcp(B, A, (80, port), flags, (sequence, 0), size)


TALK = list(enumerate([out(SYN), back(SYN | ACK), out(PSH | ACK, 100, 1), back(PSH | ACK, 7, 1)], 1))


def classic(packets, link=1, order="<", nano=False):
    head = struct.pack(order + "IHH8xII", 0xA1B23C4D if nano else 0xA1B2C3D4, 2, 4, 65_535, link)
    records = (
        struct.pack(order + "IIII", int(t), round(t % 1 * (1e9 if nano else 1e6)), len(f), len(f)) + f
        for t, f in packets
    )
    return head + b"".join(records)


def next_generation(packets, order="<", digits=6):
    def block(kind, body):
        body += bytes(-len(body) % 4)
        return (
            struct.pack(order + "II", kind, len(body) + 12) + body + struct.pack(order + "I", len(body) + 12)
        )

    blocks = [
        block(0x0A0D0D0A, struct.pack(order + "IHHq", 0x1A2B3C4D, 1, 0, -1)),
        block(1, struct.pack(order + "H6x", 113)),
        block(1, struct.pack(order + "H6xHHB3x", 1, 9, 1, digits)),
        block(4, bytes(4)),
    ]
    for t, f in packets:
        ticks = divmod(round(t * 10**digits), 2**32)
        blocks.append(block(6, struct.pack(order + "5I", 1, *ticks, len(f), len(f)) + f))
    return b"".join(blocks)


def packet_count(flows):
    return (flows["orig_pkts"] + flows["resp_pkts"]).sum() if flows.height else 0


def test_wikipedia_agrees_with_zeek_flow_by_flow(read, real_data):
    flows, _ = read((real_data / "captures/wikipedia.pcap").read_bytes())
    log, _ = read((real_data / "captures/wikipedia.conn.log").read_bytes())
    flows = flows.filter(pl.col("proto") != "arp")
    assert (flows.height, packet_count(flows)) == (34, 126)
    assert (flows["orig_ip_bytes"] + flows["resp_ip_bytes"]).sum() == 22_896
    shared = [name for name in log.columns if name in flows.columns and not name.startswith(("uid", "ctx_"))]
    assert len(shared) == 16
    assert_frame_equal(flows[shared].sort(ENDPOINTS), log[shared].sort(ENDPOINTS), rel_tol=0, abs_tol=2e-6)


@pytest.mark.skipif(not shutil.which("tshark"), reason="needs tshark")
def test_flows_and_skips_add_up_to_the_packets_that_tshark_counts(read, real_data):
    paths = sorted((real_data / "captures").rglob("*.pcap*"))
    assert paths
    for path in paths:
        # Counting needs no dissection, which would take most of the time.
        command = [
            "tshark",
            "-n",
            "-r",
            path,
            "-T",
            "fields",
            "-e",
            "frame.number",
            "--disable-protocol",
            "ip",
        ]
        expected = len(subprocess.run(command, check=True, capture_output=True).stdout.split())
        for active_timeout in (0, 10):
            flows, tally = read(path.read_bytes(), active_timeout=active_timeout)
            assert packet_count(flows) + tally.skipped.total() == tally.packets == expected, path
            assert set(tally.skipped) <= {"neither IP nor ARP"}, path


LINKS = {
    "vlan": (1, bytes(12) + b"\x81\x00\x00\x01\x08\x00"),
    "q-in-q": (1, bytes(12) + b"\x88\xa8\x00\x01\x81\x00\x00\x02\x08\x00"),
    "mpls": (1, bytes(12) + b"\x88\x47\x00\x01\x00\x40\x00\x02\x01\x40"),
    "pppoe": (1, bytes(12) + b"\x88\x64\x11\x00\x00\x01\x00\x00\x00\x21"),
    "sll": (113, bytes(14) + b"\x08\x00"),
    "sll2": (276, b"\x08\x00" + bytes(18)),
    "raw": (101, b""),
    "loopback": (0, b"\x02\0\0\0"),
}


@pytest.mark.parametrize(("link", "header"), LINKS.values(), ids=LINKS)
def test_the_link_type_changes_nothing_but_mac_addresses(read, pcap, link, header):
    flows, _ = read(classic([(t, header + frame[14:]) for t, frame in TALK], link))
    assert flows.drop("^.*_l2_addr$").equals(read(pcap(TALK))[0].drop("^.*_l2_addr$"))


@pytest.mark.parametrize("order", "<>")
def test_container_byte_order_and_time_resolution_change_nothing(read, pcap, order):
    packets = [(t + t / 8, frame) for t, frame in TALK]
    expected, _ = read(pcap(packets))
    for nano in (False, True):
        assert read(classic(packets, 1, order, nano))[0].equals(expected)
        assert read(next_generation(packets, order, 9 if nano else 6))[0].equals(expected)


def test_nanoseconds_are_kept(read):
    flows, _ = read(classic([(1, out(SYN)), (1 + 7e-9, back(RST | ACK))], nano=True))
    assert flows["duration"][0] == 7e-9


@pytest.mark.parametrize("container", [classic, next_generation])
def test_joined_captures_read_as_one(read, container):
    assert read(container(TALK[:2]) + container(TALK[2:], order=">"))[0].equals(read(container(TALK))[0])


@pytest.mark.parametrize("container", [classic, next_generation])
def test_a_cut_off_capture_gives_its_whole_packets_and_says_so(read, container):
    flows, tally = read(container(TALK)[:-9])
    assert packet_count(flows) == 3
    assert tally.notes() == ["input is cut off; its whole records were read."]


def test_a_cut_off_gzip_file_gives_its_whole_packets_and_says_so(read):
    flows, tally = read(gzip.GzipFile(fileobj=io.BytesIO(gzip.compress(classic(TALK))[:-8])))
    assert (packet_count(flows), tally.cut_off) == (4, ["input"])


@pytest.mark.parametrize("container", [classic, next_generation])
def test_damage_is_an_error_when_strict_and_a_note_otherwise(read, container):
    data = container(TALK) + b"\xff" * 40
    with pytest.raises(FedsentryError, match="input is damaged"):
        read(data)
    flows, tally = read(data, strict=False)
    assert (packet_count(flows), tally.damaged) == (4, ["input"])


def test_packets_that_form_no_flow_are_counted_by_reason(read):
    _, tally = read(
        classic([(1, bytes(60)), (2, out(SYN)[:40]), (3, out(SYN))]) + classic([(4, b"radio")], 127)
    )
    assert tally.skipped == {
        "neither IP nor ARP": 1,
        "with short or malformed headers": 1,
        "of the unsupported link type 127, Wi-Fi with radiotap (capture Ethernet or IP)": 1,
    }


def test_a_short_snapshot_changes_nothing(read):
    assert read(classic([(t, frame[:54]) for t, frame in TALK]))[0].equals(read(classic(TALK))[0])


def test_ipv6_extension_headers_are_passed_and_later_fragments_have_no_ports(read):
    def packet(first, rest):
        return (
            struct.pack(">IHBB", 6 << 28, len(rest), first, 64) + bytes(15) + b"\1" + bytes(15) + b"\2" + rest
        )

    datagram = struct.pack(">HHH2x", 40_000, 53, 8)
    options, later = (
        packet(0, b"\x11" + bytes(7) + datagram),
        packet(44, b"\x11\0\0\x08" + bytes(4) + datagram),
    )
    flows, _ = read(classic([(1, options), (2, later)], 101))
    assert flows[ENDPOINTS].rows() == [
        ("::1", 40_000, "::2", 53, "udp"),
        ("::1", 0, "::2", 0, "unknown_transport"),
    ]


@pytest.mark.parametrize(
    ("frames", "state"),
    [
        ([out(SYN)], "S0"),
        ([out(SYN), back(RST | ACK)], "REJ"),
        ([out(SYN), back(SYN | ACK), out(ACK)], "S1"),
        ([out(SYN), back(SYN | ACK), out(RST)], "RSTO"),
        ([out(SYN), back(SYN | ACK), out(ACK), back(RST)], "RSTR"),
        ([out(SYN), back(SYN | ACK), out(FIN | ACK), back(FIN | ACK), out(ACK)], "SF"),
        ([back(PSH | ACK, 5), out(ACK)], "OTH"),
    ],
)
def test_state_and_originator_follow_zeek(read, pcap, frames, state):
    flows, _ = read(pcap(enumerate(frames, 1)))
    assert flows["id.orig_h", "conn_state"].rows() == [("10.0.0.9", state)]


def test_a_reused_port_or_a_long_silence_starts_a_new_connection(read, pcap):
    packets = [(1, out(SYN)), (1.1, back(RST | ACK)), (2, out(SYN)), (2.1, back(SYN | ACK))]
    flows, _ = read(pcap([*packets, (200, out(ACK)), (600, out(ACK))]))
    assert flows["conn_state", "orig_pkts"].rows() == [("REJ", 1), ("S1", 2), ("OTH", 1)]
    assert flows["uid"].is_unique().all()


def test_retransmitted_payload_counts_once_across_a_sequence_wrap(read, pcap):
    first = 2**32 - 50
    frames = [out(SYN, 0, first - 1), out(ACK, 100, first), out(ACK, 100, first), out(ACK, 10, first + 100)]
    assert read(pcap(enumerate(frames, 1)))[0]["orig_bytes"].to_list() == [110]


def test_length_and_gap_statistics_match_numpy(read, pcap):
    times, sizes = np.array([1, 1.25, 3, 40, 290]), np.array([0, 900, 3, 40, 77])
    flow = read(pcap(zip(times, (out(ACK, size) for size in sizes), strict=True)))[0].row(0, named=True)
    for prefix, values in (("ip_len", sizes + 40), ("iat", np.diff(times))):
        for statistic in ("min", "max", "mean", "std"):
            assert flow[f"{prefix}_{statistic}"] == pytest.approx(getattr(values, statistic)())


def test_a_long_connection_is_cut_into_slices_that_share_a_uid(read, pcap):
    flows, _ = read(pcap(TALK + [(t, back(ACK)) for t in range(5, 36)]), active_timeout=10)
    assert (flows["orig_pkts"] + flows["resp_pkts"]).to_list() == [10, 10, 10, 5]
    assert flows["id.orig_h", "conn_state", "flow_kind"].unique().rows() == [("10.0.0.9", "S1", "slice")]
    assert flows["uid"].n_unique() == 1


def test_arp_has_rows_and_a_second_claim_to_an_address_shows(read, pcap):
    claims = [(1, B), (100, B), (200, wire.Host(B.ip, C.mac)), (300, B)]
    flows, _ = read(pcap((t, wire.arp(sender, A, reply=True)) for t, sender in claims))
    assert flows["proto", "id.resp_p", "arp_replies"].unique().rows() == [("arp", 0, 1)]
    assert flows["ctx_mac_changes", "ctx_macs_per_ip"].rows() == [(0, 1), (0, 1), (1, 2), (2, 2)]


def test_times_that_step_backwards_give_no_negative_span(read):
    flows, _ = read(classic([(t, frame) for t, (_, frame) in zip((9, 8, 10, 7), TALK, strict=True)]))
    assert flows["ts", "duration", "iat_min"].rows() == [(7, 3, 0)]


def test_a_flood_at_one_instant_does_not_grow_the_table(read, pcap, monkeypatch):
    monkeypatch.setattr(table, "MOST_OPEN", 100)
    monkeypatch.setattr(table, "TRIM_EVERY", 200)
    flood = [(2.5, out(SYN, port=port)) for port in range(2_000, 2_998)]
    flows, tally = read(pcap(TALK + flood))
    assert (flows.height, tally.ended_early) == (999, 899)
    assert flows.filter(pl.col("id.orig_p") == 40_000)["conn_state", "orig_pkts"].rows() == [("S1", 2)]


def test_community_id_has_its_check_value_in_both_directions():
    rows = [
        ("128.232.110.120", 34855, "66.35.250.204", 80, "tcp"),
        ("66.35.250.204", 80, "128.232.110.120", 34855, "tcp"),
        ("10.0.0.1", 0, "10.0.0.2", 0, "arp"),
    ]
    ids = with_community_id(pl.DataFrame(rows, schema=ENDPOINTS, orient="row"))["community_id"]
    assert ids.to_list() == ["1:LQU9qZlK+B5F3KDmev6m5PMibrg="] * 2 + [None]


@pytest.mark.skipif(not shutil.which("tshark"), reason="needs tshark")
def test_community_id_agrees_with_tshark_on_icmp_and_udp(read, pcap):
    unreachable = bytearray(wire.echo(A, C, reply=False))
    unreachable[34:36] = 3, 1
    frames = [
        wire.echo(A, B, False),
        wire.echo(B, A, True),
        bytes(unreachable),
        wire.udp(A, B, (5_000, 9), 1),
    ]
    data = pcap(enumerate(frames, 1))
    command = [
        "tshark",
        "-n",
        "-r",
        "-",
        "--enable-protocol",
        "communityid",
        "-T",
        "fields",
        "-e",
        "communityid",
    ]
    expected = subprocess.run(command, input=data, check=True, capture_output=True).stdout.decode().split()
    assert sorted(with_community_id(read(data)[0])["community_id"]) == sorted(set(expected))


@settings(max_examples=25, deadline=None)
@given(st.integers(0, 2**32), st.sampled_from([0, 3]), st.sampled_from([classic, next_generation]))
def test_any_chunking_gives_the_same_flows(read, seed, active_timeout, container):
    draw, now, packets = random.Random(seed), 1_000, []
    for _ in range(200):
        now += draw.choices([0, 0.125, 1, -2, 5, 70, 400], [20, 40, 20, 3, 3, 1, 0.5])[0]
        flags = draw.choice([SYN, SYN, SYN | ACK, ACK, ACK, FIN | ACK, RST])
        segment = draw.choice([out, back])(
            flags, draw.choice([0, 9]), draw.randrange(99), draw.randrange(2_000, 2_005)
        )
        others = [
            wire.udp(A, B, (5_000, 53), 9),
            wire.echo(B, A, True),
            wire.arp(wire.Host(B.ip, C.mac), A, True),
        ]
        frame = bytearray(draw.choice([segment] * 9 + others))
        if draw.random() < 0.1:
            frame[draw.randrange(12, 40)] = draw.randrange(256)
        packets.append((now, bytes(frame[: draw.choice([99] * 19 + [draw.randrange(50)])])))
    data = container(packets)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(table, "MOST_OPEN", 4)
        patch.setattr(table, "TRIM_EVERY", 90)
        whole, tally = read(data, active_timeout=active_timeout)
        cuts = [draw.randrange(1, 40), *draw.sample(range(len(data)), 12)]
        pieces, tally_of_pieces = read(data, active_timeout=active_timeout, cuts=cuts)
    assert_frame_equal(pieces, whole, check_exact=True)
    assert tally_of_pieces == tally
    assert packet_count(whole) + tally.skipped.total() == len(packets)
