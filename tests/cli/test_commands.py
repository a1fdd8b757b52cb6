"""The commands, as real processes."""

import io
import json
import os
import select
import signal
import subprocess
import sys
import time
from pathlib import Path

import polars as pl
import pytest
from samples import COMMAND, cli, flows

import fedsentry

ROOT = Path(__file__).parents[2]


def refused(*arguments):
    done = cli(*arguments)
    assert done.returncode == 2, done.stderr
    assert "Traceback" not in done.stderr
    return done.stderr


def next_alert(process):
    assert select.select([process.stdout], [], [], 60)[0], "no alert came"
    return json.loads(process.stdout.readline())


def test_help_loads_no_heavy_library():
    program = "import sys, fedsentry.cli; print(*{'jax', 'polars', 'numpy', 'nvflare'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", program], text=True).strip() == ""


def test_a_mistake_gets_one_message_and_costs_nothing(trained, table_file, tmp_path):
    assert "Did you mean 'rounds'" in refused(
        "train", table_file, "--out", tmp_path / "a", "--set", "ronds=3"
    )
    assert not (tmp_path / "a").exists()
    before = table_file.read_bytes(), (trained.path / "events.jsonl").read_bytes()
    assert "one of the inputs" in refused("detect", trained.path, table_file, "--out", table_file)
    assert "belongs to a run" in refused(
        "detect", trained.path, table_file, "--out", trained.path / "events.jsonl"
    )
    assert "No space left" in refused("detect", trained.path, table_file, "--out", "/dev/full")
    assert before == (table_file.read_bytes(), (trained.path / "events.jsonl").read_bytes())


def test_csv_has_a_row_for_each_good_line_of_a_pipe_and_bad_ones_are_counted(trained):
    rows = flows(50, seed=3)
    lines = rows.write_csv().splitlines()
    lines[10:10] = ["1,2", '3,"4,5,tcp,x', "x" * 3_000_000]
    done = cli("detect", trained.path, "-", "--format", "csv", "--all", input="\n".join(lines))
    found = pl.read_csv(io.StringIO(done.stdout))
    assert found["row"].to_list() == list(range(1, 51))
    assert found["prediction"].to_list() == fedsentry.load(trained).predict(rows)["prediction"].to_list()
    assert "Skipped 3 bad lines; the first is line 11 of standard input" in done.stderr


def test_a_class_named_like_a_formula_stays_text(tmp_path):
    rows = flows().with_columns(pl.col("Label").replace("Scan", "=cmd()"))
    run = fedsentry.train(rows, tmp_path / "run", sites=2, rounds=2)
    rows.write_parquet(tmp_path / "rows.parquet")
    found = pl.read_csv(
        io.StringIO(cli("detect", run.path, tmp_path / "rows.parquet", "--format", "csv").stdout)
    )
    assert found["alert"].all()
    assert {"'=cmd()", "Flood"} <= set(found["prediction"])


def test_flows_joins_captures_and_logs_as_whole_connections(data, tmp_path):
    inputs = [data / "captures/wikipedia.pcap", data / "zeek/conn.json.log", data / "suricata/eve.json.gz"]
    done = cli("flows", *inputs, "--out", tmp_path / "flows.csv", "--label-by-name")
    table = pl.read_csv(tmp_path / "flows.csv", infer_schema_length=None).filter(pl.col("proto") != "arp")
    labels = [(34, "wikipedia"), (50, "zeek"), (3512, "suricata")]
    assert table["label"].rle().struct.unnest().rows() == labels
    packets, size = (
        pl.col("orig_pkts") + pl.col("resp_pkts"),
        pl.col("orig_ip_bytes") + pl.col("resp_ip_bytes"),
    )
    assert table.head(34).select(packets.sum(), size.sum()).row(0) == (126, 22_896)
    assert table["community_id"].head(34).str.starts_with("1:").all()
    assert "Skipped 4 of 136 packets" in done.stderr


def test_follow_alerts_across_rotation_and_counts_the_rest_when_stopped(trained, tmp_path):
    def line(source):
        return (
            json.dumps({"Duration": 40, "Packets": 4, "Bytes": 120, "Proto": "tcp", "src_ip": source}) + "\n"
        )

    log = tmp_path / "flows.jsonl"
    log.write_text(line("10.0.0.1") * 3)
    command = [*COMMAND, "detect", trained.path, log, "--follow"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, bufsize=0) as process:
        try:
            assert next_alert(process)["src_ip"] == "10.0.0.1"
            log.rename(tmp_path / "old")
            log.write_text("{broken\n" + line("10.0.0.2"))
            assert next_alert(process)["src_ip"] == "10.0.0.2"
        finally:
            process.send_signal(signal.SIGTERM)
        rest, errors = process.communicate(timeout=30)
    assert process.returncode == 0
    assert json.loads(rest)["alert"]["metadata"]["count"] == ["2"]
    assert b"Skipped 1 bad line" in errors


def test_a_followed_capture_scores_as_it_does_whole(ward_run, wards, tmp_path):
    whole, growing, out = (wards / "unseen.pcap").read_bytes(), tmp_path / "live.pcap", tmp_path / "out.csv"
    expected = fedsentry.load(ward_run).predict(wards / "unseen.pcap")
    growing.write_bytes(b"")
    command = [
        *COMMAND,
        "detect",
        ward_run.path,
        growing,
        "--follow",
        "--format",
        "csv",
        "--all",
        "--out",
        out,
    ]
    with subprocess.Popen(command) as process, growing.open("ab", buffering=0) as file:
        try:
            while not out.exists():
                assert process.poll() is None
                time.sleep(0.05)
            for start in range(0, len(whole), 100_001):
                file.write(whole[start : start + 100_001])
                time.sleep(0.1)
            position = Path(f"/proc/{process.pid}/fdinfo")
            while not any(f"pos:\t{len(whole)}\n" in each.read_text() for each in position.iterdir()):
                assert process.poll() is None
                time.sleep(0.1)
            time.sleep(1)
        finally:
            process.send_signal(signal.SIGINT)
    assert pl.read_csv(out, schema_overrides={"score": pl.Float32})[expected.columns].equals(expected)


@pytest.mark.slow
@pytest.mark.skipif(os.geteuid() != 0, reason="making a network namespace needs root")
def test_an_interface_is_scored_live(ward_run):
    """Ordinary datagrams cross the loopback of a namespace made for the test."""
    program = """
import signal, socket, subprocess, sys, time
subprocess.run(["ip", "link", "set", "lo", "up"], check=True)
ear = socket.socket(type=socket.SOCK_DGRAM)
with subprocess.Popen(sys.argv[1:], stdout=subprocess.PIPE) as process:
    ear.bind(("127.0.0.1", 5683))
    children = lambda: open(f"/proc/{process.pid}/task/{process.pid}/children").read()
    while not children() and process.poll() is None:
        time.sleep(0.1)
    for _ in range(40):
        ear.sendto(b"reading", ("127.0.0.1", 5683))
        time.sleep(0.1)
    process.send_signal(signal.SIGTERM)
    sys.stdout.buffer.write(process.stdout.read())
"""
    detect = [*COMMAND, "detect", ward_run.path, "--interface", "lo", "--format", "csv", "--all"]
    printed = subprocess.check_output(
        ["unshare", "--net", sys.executable, "-c", program, *detect], timeout=100
    )
    assert pl.read_csv(printed)["id.resp_h", "id.resp_p", "proto"].unique().rows() == [
        ("127.0.0.1", 5683, "udp")
    ]


@pytest.mark.slow
def test_an_install_from_a_git_url_runs_the_demo_outside_the_checkout(tmp_path):
    subprocess.run([sys.executable, "-m", "venv", tmp_path / "env"], check=True)
    subprocess.run(
        [tmp_path / "env/bin/pip", "install", "-q", "--no-compile", f"git+{ROOT.as_uri()}"], check=True
    )
    printed = subprocess.check_output(
        [tmp_path / "env/bin/fedsentry", "demo", "--out", "demo"], cwd=tmp_path, text=True
    )
    assert "synthetic" in printed
    alerts = printed.partition("Alerts for")[2]
    assert all(
        name in alerts for name in ("port_scan", "syn_flood", "arp_spoofing", "slow_mqtt", "mqtt_brute_force")
    )
    assert (tmp_path / "demo/run/report.html").exists()
