import gzip

import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

from fedsentry.flows import states, wire
from fedsentry.flows.states import ACK, FIN, PSH, RST, SYN

A, B = wire.host("10.0.0.9"), wire.host("10.0.0.2")
# The letters of Zeek's history, in capitals for the originator.
FLAGS = {"s": SYN, "h": SYN | ACK, "a": ACK, "d": PSH | ACK, "f": FIN | ACK, "r": RST}
# Worked out from Zeek's TCPSessionAdapter and its conn_state function.
CASES = {
    "ShADdfFr": "SF",
    "ShADdFfR": "SF",
    "ShADFRf": "SF",
    "ShADFR": "RSTO",
    "ShADFrf": "RSTR",
    "ShADRF": "RSTO",
    "ShADRr": "RSTR",
    "ShRr": "REJ",
    "SrR": "REJ",
    "Sar": "REJ",
    "hADd": "S1",
    "hR": "RSTO",
    "h": "OTH",
    "hr": "RSTRH",
    "hf": "SHR",
    "Sa": "S0",
    "Sd": "OTH",
    "Sah": "S1",
    "SAD": "S0",
    "SADF": "SH",
    "SR": "RSTOS0",
    "SAR": "OTH",
    "ShAF": "S2",
    "ShAf": "S3",
    "DdFf": "SF",
    "Ddr": "RSTRH",
    "DdR": "OTH",
    "AS": "S0",
    "Ah": "OTH",
}


def packets(history, port):
    for letter in history:
        ends = (A, B, (port, 80)) if letter.isupper() else (B, A, (80, port))
        yield wire.tcp(*ends, FLAGS[letter.lower()], (0, 0), 9 * (letter in "Dd"))


def states_of(read, pcap, histories, cuts=()):
    frames = [frame for n, history in enumerate(histories) for frame in packets(history, 20_000 + n)]
    flows, _ = read(pcap((1, frame) for frame in frames), cuts=cuts)
    return flows.sort("id.orig_p")["conn_state"].to_list()


@pytest.mark.parametrize("cuts", [(), range(0, 9_000, 400)])
def test_a_connection_has_the_state_that_zeek_gives_it(read, pcap, cuts):
    assert dict(zip(CASES, states_of(read, pcap, CASES, cuts), strict=True)) == CASES


def test_the_histories_in_real_logs_lead_to_the_states_beside_them(read, real_data):
    paths = [*real_data.glob("networks/*.gz"), real_data / "zeek/iot23-conn.log.labeled.gz"]
    logs = pl.concat(
        read(gzip.decompress(path.read_bytes()))[0]["proto", "history", "conn_state"] for path in paths
    )
    # Other letters stand for packets whose flags the history does not give.
    logs = logs.filter(pl.col("proto") == "tcp", pl.col("history").str.contains(r"^(?i)\^?[shadfrtwg]+$"))
    assert logs.height > 10_000
    wrong = 0
    for history, expected, count in logs.group_by("history", "conn_state").len().rows():
        state = np.zeros(1, np.int64)
        for letter in history:
            if letter.lower() in FLAGS:
                state = states.step(
                    state, states.events(letter.isupper(), FLAGS[letter.lower()], letter in "Dd")
                )
        wrong += count * (states.conn_state(pl.Series(["tcp"]), state).item() != expected)
    # Older versions of Zeek wrote these logs, and named a few states otherwise.
    assert wrong < logs.height / 100


@given(st.lists(st.lists(st.integers(0, states.NO_EVENT), min_size=1, max_size=12), min_size=1, max_size=5))
def test_stepping_all_connections_at_once_equals_stepping_each_packet(connections):
    expected = []
    for events in connections:
        state = 0
        for event in events:
            state = states.step(state, event)
            expected.append(state)
    starts = np.array([place == 0 for events in connections for place in range(len(events))])
    found = states.states_after(np.concatenate(connections), starts, np.zeros(len(connections), np.int64))
    assert found.tolist() == expected
