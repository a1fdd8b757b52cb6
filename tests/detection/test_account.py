"""A detector that has gone blind never looks like a quiet network."""

import json
import shutil
import struct
import subprocess
import time

import polars as pl
import pytest
from samples import COMMAND

import fedsentry
from fedsentry import FedsentryError, FedsentryWarning
from fedsentry.cli import remarks
from fedsentry.detection.account import SILENT_MINUTES, Account
from fedsentry.detection.watch import Watch

RADIOTAP = 127
STATISTICS = {"timestamp": "2024-05-01T12:00:00.000000+0000", "event_type": "stats", "stats": {"uptime": 8}}


def capture(link_type, frames):
    header = struct.pack("<IHH8xII", 0xA1B2C3D4, 2, 4, 65_535, link_type)
    return header + b"".join(struct.pack("<IIII", 1, 0, len(each), len(each)) + each for each in frames)


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (capture(RADIOTAP, [bytes(60)] * 3), "3 of 3 packets"),
        (capture(1, []), "no rows"),
        ((json.dumps(STATISTICS) + "\n").encode(), "Suricata"),
        (b'{"duration": 1\n', "bad line"),
    ],
    ids=["wireless", "no packets", "no flow events", "only bad lines"],
)
@pytest.mark.parametrize("form", ["eve", "csv"])
def test_input_of_which_nothing_is_scored_is_an_error_and_replaces_no_output(
    command, ward_run, tmp_path, content, cause, form
):
    (tmp_path / "input").write_bytes(content)
    out = tmp_path / "alerts"
    out.write_text("earlier alerts\n")
    status, _, said = command("detect", ward_run.path, tmp_path / "input", "--format", form, "--out", out)
    assert status == 2
    assert cause in said
    assert out.read_text() == "earlier alerts\n"
    assert sorted(each.name for each in tmp_path.iterdir()) == ["alerts", "input"]


def test_no_flow_file_replaces_another_if_there_are_no_flows(command, tmp_path):
    (tmp_path / "air.pcap").write_bytes(capture(RADIOTAP, [bytes(60)]))
    out = tmp_path / "flows.csv"
    out.write_text("earlier flows\n")
    status, _, said = command("flows", tmp_path / "air.pcap", "--out", out)
    assert (status, out.read_text()) == (2, "earlier flows\n")
    assert "1 of 1 packets" in said


def test_python_is_told_too(ward_run, tmp_path):
    (tmp_path / "air.pcap").write_bytes(capture(RADIOTAP, [bytes(60)]))
    detector = fedsentry.load(ward_run)
    for call in (detector.predict, detector.explain, lambda path: list(detector.alerts(path))):
        with pytest.raises(FedsentryError, match=r"Nothing was scored of .*air\.pcap"):
            call(tmp_path / "air.pcap")


def test_a_file_that_gives_nothing_beside_others_is_named(command, ward_run, wards, tmp_path):
    shutil.copy(wards / "quiet.pcap", tmp_path)
    (tmp_path / "air.pcap").write_bytes(capture(RADIOTAP, [bytes(60)]))
    status, _, said = command("detect", ward_run.path, tmp_path)
    assert status == 0
    assert f"Nothing was scored of {tmp_path / 'air.pcap'}." in said


@pytest.mark.parametrize("name", ["detect", "calibrate"])
def test_a_table_whose_columns_are_all_empty_is_an_error_that_names_them(
    command, small_run, faults, tmp_path, name
):
    status, _, said = command(name, small_run.path, faults / "small_empty.csv", "--out", tmp_path / "out")
    assert status == 2
    assert "conn_state, ctx_orig_flows, duration" in said
    assert not (tmp_path / "out").exists()


def test_blank_rows_among_others_are_counted(small_run, faults):
    rows = pl.read_csv(faults / "small.csv")
    with pytest.warns(FedsentryWarning, match="whose scores mean nothing: 7"):
        found = fedsentry.load(small_run).predict(pl.concat([rows, rows.clear(7)]))
    assert len(found) == len(rows) + 7


def test_a_frame_with_no_rows_gives_no_verdicts(small_run, faults):
    assert fedsentry.load(small_run).predict(pl.read_csv(faults / "small.csv").clear()).is_empty()


def test_protocol_numbers_and_names_are_read_as_the_model_knows_them(small_run, faults, tmp_path):
    named = pl.read_csv(faults / "small.csv").filter(pl.col("proto") != "arp")
    numbered = named.with_columns(pl.col("proto").replace_strict({"tcp": 6.0, "udp": 17.0, "icmp": 1.0}))
    on_numbers = fedsentry.train(numbered, tmp_path, sites=1, rounds=2)
    for detector in map(fedsentry.load, (small_run, on_numbers)):
        assert "proto" in detector.card.encoder.columns
        assert detector.predict(numbered).equals(detector.predict(named))


def test_a_column_is_named_once_in_the_terminal_and_in_the_counts(command, small_run, faults, tmp_path):
    for name in ("a.csv", "b.csv"):
        shutil.copy(faults / "small_numbered.csv", tmp_path / name)
    status, _, said = command("detect", small_run.path, tmp_path)
    assert status == 0
    assert said.count("conn_state is written as '3'") == 1
    assert "proto" not in said
    watch = Watch(fedsentry.load(small_run), as_csv=False, every_row=False)
    list(watch.output(watch.scan.sources(tmp_path)))
    assert watch.counts().suspect_columns == [("conn_state", "unknown")]


def test_a_table_with_no_header_is_scored_by_its_column_numbers(command, faults, tmp_path):
    table = tmp_path / "bare.csv"
    table.write_text((faults / "small.csv").read_text().partition("\n")[2])
    run = fedsentry.train(table, tmp_path / "run", header=False, label="9", sites=1, rounds=2)
    status, scores, _ = command("detect", run.path, table, "--no-header", "--format", "csv", "--all")
    assert (status, scores.count("\n")) == (0, 181)
    assert len(fedsentry.load(run).predict(table, header=False)) == 180


def test_a_live_input_that_has_fallen_silent_is_remarked_on():
    account = Account(began=time.time() - 60 * SILENT_MINUTES)
    assert "No row has come for 10 minutes" in account.silence()[0]
    account.add("eth0", rows=1, blank_rows=0)
    assert account.silence() == []


def test_live_notes_come_at_once_and_then_ever_more_rarely(capsys, monkeypatch):
    said = remarks.Remarks()
    for second in range(3 * 3_600):
        monkeypatch.setattr(remarks.time, "monotonic", lambda now=second: now)
        said.say_due([f"Skipped {second:,} lines.", "A column is empty."])
    said.say_rest(["Skipped 10,799 lines.", "A column is empty."])
    lines = capsys.readouterr().err.splitlines()
    seconds = [int(line.split()[1].replace(",", "")) for line in lines if line.startswith("Skipped")]
    assert seconds == [0, 10, 30, 70, 150, 310, 630, 1_270, 2_550, 5_110, 8_710, 10_799]
    assert lines.count("A column is empty.") == 1


def test_a_followed_folder_says_what_is_read_and_a_broken_column_is_named_while_it_runs(
    small_run, faults, tmp_path
):
    shutil.copy(faults / "small_numbered.csv", tmp_path)
    command = [*COMMAND, "detect", small_run.path, tmp_path, "--follow"]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True) as process:
        while_running = process.stderr.readline(), process.stderr.readline()
        process.terminate()
        at_the_end = process.stderr.read()
    assert "small_numbered.csv. Files that come under other names are not read." in while_running[0]
    assert "conn_state is written as '3'" in while_running[1]
    assert at_the_end.startswith("Scored 180 rows")
