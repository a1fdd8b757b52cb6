import gzip
import io
import json

import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from polars.testing import assert_frame_equal

from fedsentry.errors import FedsentryError
from fedsentry.flows import recognise
from fedsentry.flows.blocks import HEAD_BYTES
from fedsentry.flows.lines import LONGEST_LINE

RECORD = {"ts": 1.5, "id.orig_h": "10.0.0.1", "id.orig_p": 4, "id.resp_h": "::2", "id.resp_p": 80}
RECORD |= {"proto": "tcp", "conn_state": "S0"}
EVENT = {"timestamp": "", "event_type": "flow", "src_ip": "fe80:0000:0000:0000:0000:0000:0000:0001"}
EVENT |= {"src_port": 4, "dest_ip": "10.0.0.2", "dest_port": 80, "proto": "TCP", "vlan": [7]}
EVENT["tcp"] = {"tcp_flags_ts": "02", "tcp_flags_tc": "14"}
EVENT["flow"] = {"pkts_toserver": 2, "pkts_toclient": 1, "bytes_toserver": 156, "bytes_toclient": 78}
EVENT["flow"] |= {"start": "1970-01-01T02:00:10.250000+0200", "end": "1970-01-01T02:00:11.000000+0200"}


def line(record):
    return json.dumps(record).encode() + b"\n"


@pytest.fixture(scope="module", params=["tsv", "json", "suricata"])
def log(request, zeek_log):
    """A log's header, and one good line."""
    header, row = zeek_log
    return {"tsv": (header, row(1)), "json": (b"", line(RECORD)), "suricata": (b"", line(EVENT))}[
        request.param
    ]


@pytest.mark.parametrize(
    ("name", "kind", "count"),
    [
        ("zeek/conn.log", "zeek", 360),
        ("zeek/conn.json.log", "zeek", 50),
        ("zeek/iot23-conn.log.labeled.gz", "zeek", 23_145),
        ("suricata/eve.json.gz", "suricata", 3_512),
    ],
)
def test_real_logs_are_recognised_and_read_in_full(read, real_data, name, kind, count):
    with (gzip.open if name.endswith(".gz") else open)(real_data / name, "rb") as file:
        assert recognise(file.read(HEAD_BYTES)) == kind
        file.seek(0)
        assert read(file)[0].height == count


def test_iot23_keeps_its_labels(read, real_data):
    with gzip.open(real_data / "zeek/iot23-conn.log.labeled.gz") as file:
        flows, _ = read(file)
    assert dict(flows["label"].value_counts().rows()) == {"Benign": 1_923, "Malicious": 21_222}
    assert (flows["detailed-label"] == "DDoS").sum() == 14_394


@pytest.mark.parametrize(
    "head",
    [
        b"",
        b"ts,id.orig_h,id.resp_h,proto\n1,a,b,tcp\n",
        line({"bytes": 3, "label": "x"}),
        line({"timestamp": 1, "event_type": "flow", "flow": 3}),
        line(RECORD | {"flow_kind": "slice"}),
        line(RECORD | {f"feature{n}": 0 for n in range(80)}),
    ],
)
def test_tables_are_not_taken_for_logs(head):
    assert recognise(head) is None


def test_other_input_is_refused_by_name(read):
    with pytest.raises(FedsentryError, match="input is not a capture or a flow log"):
        read(b"a,b\n1,2\n")
    with pytest.raises(FedsentryError, match=r"without .*conn_state.*conn\.log"):
        read(b"#fields\tts\tuid\tquery\n1\tC\texample.org\n")


def test_suricata_flows_take_zeeks_names_and_lose_the_frame_header(read):
    flows, tally = read(line({"timestamp": "", "event_type": "stats", "stats": {}}) + line(EVENT))
    expected = {"ts": 10.25, "duration": 0.75, "id.orig_h": "fe80::1", "proto": "tcp", "conn_state": "REJ"}
    expected |= {"orig_ip_bytes": 120, "resp_ip_bytes": 60}
    assert flows[list(expected)].to_dicts() == [expected]
    assert tally.left_out.total() == 1


def test_zeek_json_may_have_iso_times_and_labels(read):
    flows, _ = read(line(RECORD | {"ts": "1970-01-01T00:00:01.500000Z", "label": "scan"}) + line(RECORD))
    assert flows["ts", "duration", "label"].rows() == [(1.5, 0, "scan"), (1.5, 0, None)]


def test_a_later_header_may_order_the_fields_differently(read, zeek_log):
    header, row = zeek_log
    swapped = header.replace(b"ts\tuid", b"uid\tts") + row(2).replace(b"2\tC2", b"C2\t2")
    assert read(header + row(1) + b"#close\tnow\n" + swapped)[0].equals(read(header + row(1) + row(2))[0])


def test_byte_order_mark_crlf_blank_lines_and_a_missing_last_newline_change_nothing(read, log):
    header, good = log
    untidy = b"\xef\xbb\xbf" + (header + good + b"\n" + good).replace(b"\n", b"\r\n").rstrip()
    assert read(untidy)[0].equals(read(header + good * 2)[0])


def spoiled(good):
    return [
        b"\xff\xfe\0junk\n",
        good[:25] + b"\n",
        good[:25] + good,
        good.rstrip() + good,
        good.rstrip() + b"," + good,
        good.replace(b"80", b'"http"'),
        good.replace(b"80", b"[80]"),
    ]


def test_a_bad_line_is_named_when_strict_and_counted_otherwise(read, log):
    header, good = log
    number = header.count(b"\n") + 2
    for bad in [*spoiled(good), good.rstrip() + b" " * LONGEST_LINE + b"\n"]:
        with pytest.raises(FedsentryError, match=f"input, line {number}"):
            read(header + good + bad + good)
        flows, tally = read(header + good + bad + good, strict=False)
        assert flows.height == 2
        assert tally.notes() == [f"Skipped 1 bad line; the first is line {number} of input."]


def test_a_log_that_starts_in_mid_line_is_still_read(read):
    flows, tally = read(io.BytesIO(line(RECORD)[20:] + line(RECORD)), strict=False)
    assert (flows.height, tally.bad_lines) == (1, 1)


@settings(max_examples=15, deadline=None)
@given(st.data())
def test_any_chunking_gives_the_same_flows(read, log, data):
    header, good = log
    lines = data.draw(st.lists(st.sampled_from([good, good, header, b"\n", *spoiled(good)]), max_size=12))
    text = b"".join([header, good, *lines])
    cuts = data.draw(st.lists(st.integers(0, len(text)), min_size=1, max_size=6))
    (whole, tally), (pieces, tally_of_pieces) = read(text, strict=False), read(text, strict=False, cuts=cuts)
    assert_frame_equal(pieces, whole, check_exact=True)
    assert tally_of_pieces == tally
    assert whole.select(pl.len()).item() == 1 + lines.count(good)
