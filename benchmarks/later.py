"""Train on the first 70% of each MQTTset capture and of the IoT-23 log, and score the rest.

    python benchmarks/later.py DATA_FOLDER

The files themselves are cut, so no context or connection state carries over. Needs Wireshark's editcap.
"""

import gzip
import subprocess
import sys
import tempfile
from pathlib import Path

import fedsentry

data, EARLIER = Path(sys.argv[1]), 0.7


def cut_captures(folder):
    for capture in (data / "captures/labelled").iterdir():
        packets = int(subprocess.check_output(["capinfos", "-Trc", capture]).split()[-1])
        for part, keep in (("train", ["-r"]), ("test", [])):
            subprocess.run(
                ["editcap", *keep, capture, folder / part / capture.name, f"1-{int(EARLIER * packets)}"],
                check=True,
            )


def cut_log(folder):
    lines = gzip.decompress((data / "zeek/iot23-conn.log.labeled.gz").read_bytes()).splitlines(keepends=True)
    header = [line for line in lines if line.startswith(b"#fields")]
    rows = [line for line in lines if not line.startswith(b"#")]
    cut = int(EARLIER * len(rows))
    for part, own in (("train", rows[:cut]), ("test", rows[cut:])):
        (folder / part / "conn.log").write_bytes(b"".join(header + own))


for name, cut in (("MQTTset", cut_captures), ("IoT-23", cut_log)):
    with tempfile.TemporaryDirectory() as place:
        folder = Path(place)
        for part in ("train", "test"):
            (folder / part).mkdir()
        cut(folder)
        for seed in range(3):
            test = fedsentry.train(
                folder / "train", folder / f"run{seed}", test=folder / "test", task="binary", seed=seed
            ).summary["test"]
            print(
                f"{name}, seed {seed}: macro F1 {test['macro_f1']:.3f}, confusion {test['confusion']}",
                flush=True,
            )
