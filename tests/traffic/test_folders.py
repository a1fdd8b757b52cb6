"""Every file in a folder is read, or named with the reason."""

import bz2
import gzip
import json
import os
from pathlib import Path

import pytest
from samples import flows, read

from fedsentry import FedsentryError
from fedsentry.flows import Tally, wire
from fedsentry.traffic.endings import stem_of
from fedsentry.traffic.paths import find_files
from fedsentry.traffic.unpacking import zstd

CSV = flows(30).write_csv().encode()
ENDS = {"ts": 1, "id.orig_h": "10.0.0.1", "id.orig_p": 9, "id.resp_h": "10.0.0.2", "id.resp_p": 53}
CONN = ENDS | {"proto": "udp", "conn_state": "SF"}
DNS = ENDS | {"proto": "udp", "query": "example.org"}
MOMENT = "2024-01-01T00:00:00.000000+0000"
COUNTS = {"pkts_toserver": 1, "pkts_toclient": 1, "bytes_toserver": 60, "bytes_toclient": 60}
EVENT = {
    "timestamp": MOMENT,
    "event_type": "flow",
    "src_ip": "10.0.0.1",
    "dest_ip": "10.0.0.2",
    "proto": "UDP",
}
EVENT["flow"] = COUNTS | {"start": MOMENT, "end": MOMENT}


def tsv(record):
    lines = ["#separator \\x09", "\t".join(["#fields", *record]), "\t".join(map(str, record.values()))]
    return "\n".join(lines).encode() + b"\n"


def line(record):
    return json.dumps(record).encode() + b"\n"


def fill(folder, files):
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content)


def found_in(folder):
    tally = Tally()
    files = [str(file.relative_to(folder)) for file in find_files([str(folder)], tally)]
    return files, {str(Path(name).relative_to(folder)): why for name, why in tally.passed_over.items()}


def test_rotated_and_packed_logs_are_read_oldest_first(tmp_path):
    wire.write_pcap(
        tmp_path / "cap.pcap", [(1, wire.udp(wire.host("10.0.0.1"), wire.host("10.0.0.2"), (9, 53), 9))]
    )
    capture = (tmp_path / "cap.pcap").read_bytes()
    files = {
        "cap.pcap": capture,
        "cap.pcap1": capture,
        "cap.pcap2": capture,
        "cap.pcap10": capture,
        "conn.00:00:00-01:00:00.log.zst": zstd.compress(tsv(CONN)),
        "conn.01:00:00-02:00:00.log.bz2": bz2.compress(line(CONN)),
        "eve.json.10.gz": gzip.compress(line(EVENT | {"flow_id": 10})),
        "eve.json.2.gz": gzip.compress(line(EVENT | {"flow_id": 2})),
        "eve.json.1": line(EVENT),
        "eve.json": line(EVENT),
        "later/eve.json-20231231": line(EVENT),
        "later/eve.json-20240101": line(EVENT),
        "later/eve.json": line(EVENT),
        "no ending": capture,
    }
    fill(tmp_path, files)
    assert found_in(tmp_path) == (list(files), {})


def test_whatever_is_passed_over_is_named_with_the_reason(tmp_path):
    others = {
        ".hidden.csv": (CSV, "hidden"),
        "README.md": (b"# Flows\n\nOf wards 1, 2 and 3.\nSee a, b and c.\n", "no table"),
        "LICENSE": (b"Copyright 2020, 2021\nYou may use, copy and change it.\n", "no table"),
        "rules.toml": (b'default = "benign"\n', "no table"),
        "counts.txt": (b"class,rows\nbenign,20\nscan,10\n", "other columns"),
        "empty.csv": (b"", "empty"),
        "about.json": (b'{\n  "name": "flows"\n}\n', "a JSON document"),
        "old.7z": (b"7z\xbc\xaf\x27\x1c", "7z"),
        "broken.zip": (b"PK\3\4", "cannot read it"),
        "a.csv.gz": (gzip.compress(CSV), "a packed copy"),
        "zeek/dns.log": (tsv(DNS), "other than flows"),
        "zeek/dns.json": (line(DNS), "other than flows"),
        "lone/dns.log.gz": (gzip.compress(line(DNS)), "other than flows"),
    }
    data = {"a.csv": CSV, "b.txt": CSV, "c.json": line({"a": 1}), "zeek/conn.log": tsv(CONN)}
    fill(tmp_path, data | {name: content for name, (content, _) in others.items()})
    fill(
        tmp_path,
        {"run/config.toml": b"", "run/run.json": b"{}", "run/sites/scores.csv": CSV, "config.toml": b""},
    )
    (tmp_path / "gone.csv").symlink_to("nowhere")
    (tmp_path / "loop").symlink_to(tmp_path)
    os.mkfifo(tmp_path / "pipe.csv")
    reasons = {name: reason for name, (_, reason) in others.items()}
    reasons |= {
        "run": "a run's",
        "config.toml": "empty",
        "gone.csv": "leads nowhere",
        "loop": "a link to a folder",
    }
    reasons["pipe.csv"] = "a pipe"
    files, passed_over = found_in(tmp_path)
    assert files == list(data)
    assert passed_over.keys() == reasons.keys()
    assert [name for name, reason in reasons.items() if reason not in passed_over[name]] == []


def test_a_file_that_may_not_be_read_is_named(tmp_path, monkeypatch):
    fill(tmp_path, {"a.csv": CSV, "secret.csv": CSV})
    # Root may read any file.
    monkeypatch.setattr(os, "access", lambda path, mode: mode == os.F_OK or path.name != "secret.csv")
    assert found_in(tmp_path) == (["a.csv"], {"secret.csv": "no permission to read it"})


def test_tables_need_no_ending(tmp_path):
    headerless = CSV.partition(b"\n")[2]
    fill(tmp_path, {"KDDTest+.txt": headerless, "train": headerless, "README": b"Flows, with no header.\n"})
    assert len(read(tmp_path, header=False, label="5").cells) == 60


@pytest.mark.parametrize(
    "content", [b"\x1f\x8b\x08 damaged", gzip.compress(CSV)[:12], b"PK\3\4", "a,b".encode("utf-16")]
)
def test_a_data_file_that_cannot_be_read_is_an_error(content, tmp_path):
    fill(tmp_path, {"a.csv": CSV, "b.csv.gz": content})
    with pytest.raises(FedsentryError, match=r"b\.csv\.gz"):
        read(tmp_path)


def test_a_folder_with_no_data_is_refused_with_what_it_holds(tmp_path):
    fill(tmp_path, {"dns.log": tsv(DNS), "nfcapd.202401010000": b"\x0c\xa5\2\0"})
    with pytest.raises(FedsentryError, match=r"no data file.*dns\.log: a log.*202401010000: an nfcapd file"):
        read(tmp_path)


@pytest.mark.parametrize(
    "ending",
    [
        ".csv.zst",
        ".CSV.XZ",
        ".log.bz2",
        ".zip",
        ".json.1",
        ".json.2.gz",
        ".json-20240101",
        ".pcap1",
        ".pcap.csv",
    ],
)
def test_a_stem_has_no_ending_of_format_packing_or_rotation(ending):
    assert stem_of(Path(f"mirai.udp2{ending}")) == "mirai.udp2"
