import gzip
import json
import random

import pytest
from mirrors import frames_of

from fedsentry.flows import wire
from fedsentry.flows.states import ACK, FIN, PSH, RST, SYN

A, B = wire.host("10.0.0.9"), wire.host("10.0.0.2")


def is_to_server(frame):
    return frame[36:38] < frame[34:36]


@pytest.mark.parametrize("active_timeout", [0, 10])
def test_either_half_of_a_ward_looks_one_sided_and_the_whole_does_not(read, pcap, wards, active_timeout):
    whole = (wards / "unseen.pcap").read_bytes()
    assert read(whole, active_timeout=active_timeout)[1].one_sided == []
    for direction in (True, False):
        half = pcap(packet for packet in frames_of(whole) if is_to_server(packet[1]) == direction)
        tally = read(half, active_timeout=active_timeout)[1]
        assert tally.one_sided == ["input"]
        assert "input looks one-sided" in tally.notes()[0]


def test_unanswered_scans_floods_and_udp_do_not(read, pcap):
    draw = random.Random(0)
    for flags in (SYN, ACK, PSH | ACK, FIN, SYN | ACK, RST | ACK):
        frames = [wire.udp(A, B, (5_000 + n % 9, 514), 40) for n in range(90)]
        for n in range(300):
            sequence = draw.randrange(2**32) if n % 2 else 7
            frames.append(wire.tcp(A, B, (2_000 + n % 30, 80), flags, (sequence, 1), 20 * (n % 3)))
        assert read(pcap((1, frame) for frame in frames))[1].one_sided == []


def zeek(history, resp_pkts, conn_state):
    record = {
        "ts": 1,
        "id.orig_h": "::1",
        "id.orig_p": 4,
        "id.resp_h": "::2",
        "id.resp_p": 80,
        "proto": "tcp",
    }
    return record | {"history": history, "orig_pkts": 5, "resp_pkts": resp_pkts, "conn_state": conn_state}


def suricata(flags, resp_pkts):
    time = "1970-01-01T00:00:10.000000+0000"
    flow = {"pkts_toserver": 5, "pkts_toclient": resp_pkts, "bytes_toserver": 500, "bytes_toclient": 0}
    event = {"timestamp": time, "event_type": "flow", "src_ip": "::1", "dest_ip": "::2", "proto": "TCP"}
    return event | {"flow": flow | {"start": time, "end": time}, "tcp": {"tcp_flags_ts": flags}}


@pytest.mark.parametrize(
    ("both", "half", "scan"),
    [
        (zeek("ShADadFf", 4, "SF"), zeek("SADF", 0, "SH"), zeek("S", 0, "S0")),
        (zeek(None, 4, "SF"), zeek(None, 0, "SH"), zeek(None, 0, "S0")),
        (suricata("1b", 4), suricata("1b", 0), suricata("02", 0)),
    ],
)
def test_a_log_is_one_sided_once_most_of_its_recent_conversations_are(read, both, half, scan):
    def is_one_sided(records):
        return bool(read("".join(json.dumps(record) + "\n" for record in records).encode())[1].one_sided)

    assert is_one_sided([half] * 3 + [scan] * 50)
    assert not is_one_sided([half] * 2 + [scan] * 50)
    assert not is_one_sided([half] * 9 + [both, half] * 50)
    assert is_one_sided([both] * 1_000 + [half] * 400 + [both] * 500)


def test_no_real_capture_or_log_looks_one_sided(read, real_data):
    paths = [
        path
        for folder in ("captures", "zeek", "networks", "suricata")
        for path in (real_data / folder).rglob("*.*")
    ]
    assert len(paths) > 30
    for path in paths:
        data = gzip.decompress(path.read_bytes()) if path.suffix == ".gz" else path.read_bytes()
        assert read(data, active_timeout=10)[1].one_sided == [], path
