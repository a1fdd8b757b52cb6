import gzip
import io
import json
import time

import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from polars.testing import assert_frame_equal

from fedsentry.errors import FedsentryError
from fedsentry.flows import recognise, zeek_tsv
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
        b"label\tevent\nscan\t" + line(EVENT),
        line({"a": {"b": {"c": {"d": EVENT}}}}),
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
    assert flows["ts", "label"].rows() == [(1.5, "scan"), (1.5, None)]


def test_a_label_may_have_any_name_but_that_of_a_pattern(read):
    flows, tally = read(line(RECORD | {"Label (binary)": "scan", "^label.*$": "x"}))
    assert flows["Label (binary)"].to_list() == ["scan"]
    assert tally.other_fields == {"^label.*$"}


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


@pytest.mark.parametrize(
    ("good", "change", "hint"),
    [
        (RECORD, {"orig_bytes": "N/A"}, "orig_bytes"),
        (RECORD, {"ts": None}, "ts"),
        (EVENT, {"dest_port": 70_000}, "dest_port"),
        (EVENT, {"flow": EVENT["flow"] | {"pkts_toserver": -1}}, "pkts_toserver"),
        (EVENT, {"flow": EVENT["flow"] | {"pkts_toserver": 2**62}}, "pkts_toserver"),
        (EVENT, {"flow": EVENT["flow"] | {"end": "9999-01-01T00:00:00Z"}}, "end"),
    ],
)
def test_the_field_that_makes_a_line_bad_is_named(read, good, change, hint):
    with pytest.raises(FedsentryError, match=rf"line 2: .* format \(check {hint}\)\. Mend"):
        read(line(good) + line(good | change))
    with pytest.raises(FedsentryError, match=r"line 2: .* format\. Mend"):
        read(line(good) + b"{torn\n")


def test_half_of_a_surrogate_pair_is_a_bad_line_and_a_whole_one_is_text(read):
    flows, tally = read(
        line(RECORD | {"label": "\U0001f41b"}) + line(RECORD | {"label": "\ud800"}), strict=False
    )
    assert (flows["label"].to_list(), tally.bad_lines) == (["\U0001f41b"], 1)


def test_a_time_does_not_depend_on_the_lines_beside_it(read):
    event = line(EVENT | {"flow": EVENT["flow"] | {"start": "2021-06-06T20:05:49.249550+0200"}})
    assert read(event)[0]["ts"][0] == read(event * 2)[0]["ts"][0] == pytest.approx(1623002749.24955, abs=3e-7)


def test_a_log_that_starts_in_mid_line_is_still_read(read):
    flows, tally = read(io.BytesIO(line(RECORD)[20:] + line(RECORD)), strict=False)
    assert (flows.height, tally.bad_lines) == (1, 1)


@settings(max_examples=15, deadline=None)
@given(st.data())
def test_any_chunking_gives_the_same_flows(read, log, data):
    header, good = log
    lines = data.draw(
        st.lists(st.sampled_from([good, good, header, b"\n", b"# note\n", *spoiled(good)]), max_size=12)
    )
    text = b"".join([header, good, *lines])
    cuts = data.draw(st.lists(st.integers(0, len(text)), min_size=1, max_size=6))
    (whole, tally), (pieces, tally_of_pieces) = read(text, strict=False), read(text, strict=False, cuts=cuts)
    assert_frame_equal(pieces, whole, check_exact=True)
    assert tally_of_pieces == tally
    assert whole.select(pl.len()).item() == 1 + lines.count(good)
    assert tally.bad_lines + tally.left_out.total() == sum(
        each not in (good, header, b"\n") for each in lines
    )


def test_a_field_that_the_log_lacks_is_null_and_only_an_unset_duration_is_zero(read, zeek_log):
    flows, _ = read(
        line(RECORD) + line(RECORD | {"orig_pkts": 1}) + line(RECORD | {"orig_pkts": 2, "orig_bytes": 5})
    )
    assert flows["duration", "resp_bytes"].rows() == [(None, None), (0, None), (None, None)]
    header, row = zeek_log
    assert read(header + row(1).replace(b"0.5", b"-"))[0]["duration"].to_list() == [0]
    assert read(header.replace(b"duration", b"other") + row(1))[0]["duration"].to_list() == [None]


@pytest.mark.parametrize(
    "ts", [1700000000500, 1700000000500000, 1700000000500000000, "1700000000.5", "2023-11-14T23:13:20.5+0100"]
)
def test_zeeks_time_may_be_in_a_smaller_unit_or_a_date(read, zeek_log, ts):
    header, row = zeek_log
    for log in (line(RECORD | {"ts": ts}), header + row(ts)):
        assert read(log)[0]["ts"].to_list() == [1700000000.5]


def test_a_converted_log_may_keep_the_mark_for_unset_and_have_decimal_points(read):
    flows, _ = read(line(RECORD | {"orig_bytes": "-", "resp_bytes": "7.0", "proto": "TCP "}))
    assert flows["orig_bytes", "resp_bytes", "proto"].rows() == [(None, 7, "tcp")]


@pytest.mark.parametrize("scope", [b"id_", b"id-", b"id::", b"ID."])
def test_zeeks_scope_separator_changes_nothing(read, zeek_log, scope):
    header, row = zeek_log
    for log in (header + row(1), line(RECORD)):
        flows, tally = read(log.replace(b"id.", scope))
        assert flows.equals(read(log)[0])
        assert tally.notes() == []


def test_zeeks_endpoints_may_be_one_object(read):
    nested = {key: value for key, value in RECORD.items() if "." not in key}
    nested["id"] = {key[3:]: value for key, value in RECORD.items() if "." in key}
    assert read(line(nested))[0].equals(read(line(RECORD))[0])


def test_zeeks_header_may_set_another_separator_and_mark_for_unset(read, zeek_log):
    header, row = zeek_log
    plain = header + row(1) + row(2).replace(b"0.5", b"-")
    other = plain.replace(b"-", b"NULL").replace(b"\\x09\n", b"|\n#unset_field\tNULL\n").replace(b"\t", b"|")
    flows, tally = read(other + b"#unset_field\t-\n" + plain)
    assert flows.equals(read(plain * 2)[0])
    assert tally.notes() == []


DNS = {key: value for key, value in RECORD.items() if key != "conn_state"} | {"query": "example.org"}
SERVICES = {"ts": 1, "host": "10.0.0.2", "service": ["HTTP"], "duration": "long"}


@pytest.mark.parametrize(("named", "before"), [(True, 0), (True, 1_000), (False, 2)])
def test_a_json_stream_of_several_logs_gives_its_connections_and_counts_the_rest(read, named, before):
    def of(path, record):
        return line({"_path": path} | record if named else record).replace(b"id.", b"id_")

    stream = (
        of("dns", DNS) * before + of("conn", RECORD) + of("known_services", SERVICES) + of("conn", RECORD)
    )
    flows, tally = read(stream, cuts=[HEAD_BYTES + 1])
    assert flows.equals(read(line(RECORD) * 2)[0])
    assert tally.notes() == [f"Left out {before + 1:,} records of other Zeek logs than conn.log."]


def test_a_connection_without_its_state_is_a_bad_line_and_no_other_log(read):
    _, tally = read(line(RECORD) + line(DNS | {"_path": "conn"}) + line(DNS | {"orig_pkts": 1}), strict=False)
    assert (tally.bad_lines, tally.left_out) == (2, {})


def test_zeeks_text_logs_joined_end_to_end_give_the_connections(read, zeek_log):
    header, row = zeek_log
    dns = b"#fields\tts\tuid\tquery\n1\tC\texample.org\n"
    flows, tally = read(dns + header + row(1) + dns + header + row(2))
    assert flows["ts"].to_list() == [1, 2]
    assert tally.notes() == ["Left out 2 records of other Zeek logs than conn.log."]


def test_too_many_or_too_wide_headers_are_refused(read, zeek_log):
    header, row = zeek_log
    with pytest.raises(FedsentryError, match="different headers"):
        read(b"".join(header[:-1] + b"\tx%d\n" % n for n in range(zeek_tsv.MOST_LAYOUTS + 1)))
    with pytest.raises(FedsentryError, match="goes on as a table"):
        read(header + row(1) + header[:-1] + b"\tx" * 100 + b"\n" + row(1))
    with pytest.raises(FedsentryError, match="over 16 KiB"):
        read(header + row(1) + b"#fields\tts" + b"\tx" * 100_000 + b"\n")


def test_comments_are_counted(read, log):
    header, good = log
    flows, tally = read(b"# from the east wing\n" + header + good + b"#" + good)
    assert flows.height == 1
    assert tally.notes() == ["Left out 2 comment lines."]


ENVELOPES = {
    "syslog": lambda record: b"Nov 14 22:00:00 sensor suricata[812]: " + line(record),
    "syslog 5424": lambda record: (
        b'<134>1 2023-11-14T22:00:00Z fw ids - - [meta id="1"] @cee:' + line(record)
    ),
    "firewall": lambda record: line({"firewall_name": "fw", "event": record}),
    "shipper": lambda record: line({"_source": {"json": record}}),
    "container": lambda record: line({"log": f"sensor: {json.dumps(record)}\n", "stream": "stdout"}),
}


@pytest.mark.parametrize("wrap", ENVELOPES.values(), ids=ENVELOPES)
@pytest.mark.parametrize("record", [RECORD, EVENT], ids=["zeek", "suricata"])
def test_an_envelope_changes_nothing(read, wrap, record):
    flows, tally = read(
        wrap(record) + b"sensor: engine started\n" + wrap(record) + line(record), strict=False
    )
    assert flows.equals(read(line(record) * 3)[0])
    assert tally.notes() == ["Skipped 1 bad line; the first is line 2 of input."]


@pytest.mark.parametrize(("size", "count"), [(4, 1), (1_000, 100), (HEAD_BYTES, 1)])
def test_eve_may_begin_with_packets(read, size, count):
    packet = {"timestamp": "", "event_type": "packet", "packet": "A" * size, "packet_info": {"linktype": 1}}
    flows, tally = read(line(packet) * count + line(EVENT))
    assert flows.height == 1
    assert tally.left_out == {"Suricata events that are not flows": count}


def test_netflow_events_are_counted_with_the_remedy(read):
    flows, tally = read(line(EVENT).replace(b'"flow"', b'"netflow"'))
    assert flows.is_empty()
    assert tally.notes() == [
        "Left out 1 Suricata netflow events, which hold one direction each (add the type flow to eve-log)."
    ]


@pytest.mark.parametrize("change", [{"vlan": 7}, {"proto": "tcp"}, {"proto": "006"}])
def test_other_spellings_of_an_event_change_nothing(read, change):
    assert read(line(EVENT | change))[0].equals(read(line(EVENT))[0])


@pytest.mark.parametrize(
    ("to_server", "to_client", "state"),
    [
        ("1b", "1b", "SF"),
        ("1f", "1b", "SF"),
        ("1e", "1a", "RSTO"),
        ("06", "14", "REJ"),
        ("1a", "1a", "S1"),
        ("1e", "1e", "RSTR"),
    ],
)
def test_suricatas_flags_give_zeeks_state(read, to_server, to_client, state):
    event = EVENT | {"tcp": {"tcp_flags_ts": to_server, "tcp_flags_tc": to_client}}
    assert read(line(event))[0]["conn_state"].to_list() == [state]


@pytest.mark.parametrize("record", [RECORD, EVENT], ids=["zeek", "suricata"])
def test_a_deeply_nested_line_is_one_bad_line(read, record):
    for opening, closing, depth in ((b'{"a":', b"}", 900), (b"[", b"]", 900), (b"[", b"]", 400_000)):
        deep = line(record)[:-2] + b', "x": ' + opening * depth + b"1" + closing * depth + b"}\n"
        flows, tally = read(line(record) + deep + line(record), strict=False)
        assert (flows.height, tally.bad_lines) == (2, 1)


def test_a_log_in_which_every_other_line_is_bad_is_read_quickly(read, log):
    header, good = log
    started = time.process_time()
    flows, tally = read(
        header + (good + b'{"ts": torn}\n' + header + good + b'{"flow": %d}\n' % 10**40) * 2_500, strict=False
    )
    assert (flows.height, tally.bad_lines) == (5_000, 5_000)
    assert time.process_time() - started < 2


def test_logs_joined_with_their_byte_order_marks_are_read_however_they_arrive(read, log):
    header, row = log
    first = "\ufeff".encode() + header + row * 2000
    for cuts in ((), (len(first),), (len(first) + 1,)):
        flows, tally = read(first * 2, cuts=cuts)
        assert (flows.height, tally.notes()) == (4000, [])


def test_a_field_that_is_named_with_half_a_surrogate_pair_is_one_bad_line(read):
    flows, tally = read(line(RECORD | {"label\ud800": "x"}) + line(RECORD), strict=False)
    assert (flows.height, tally.bad_lines) == (1, 1)
