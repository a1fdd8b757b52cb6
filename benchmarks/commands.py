"""Time each command, with an empty kernel cache and again with a filled one.

    python benchmarks/commands.py SAMPLE

`small` is a synthetic ward's capture, and SAMPLE is the CICIoMT2024 sample. Each training runs 5 rounds.
"""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from fedsentry.flows.synthetic import ATTACKS, write_ward

TRAIN = "train SAMPLE --task category --rounds 5 --out OUT"
COMMANDS = [
    "--help",
    "demo",
    "flows small.pcap --rules rules.toml --out small.csv",
    "inspect small.csv",
    "inspect SAMPLE",
    "train small.csv --rounds 5 --out OUT",
    "detect LAST small.pcap",
    TRAIN,
    "detect LAST SAMPLE",
    "detect LAST SAMPLE --format csv --all",
    "calibrate LAST SAMPLE --out OUT",
    "export LAST --onnx OUT",
    "report LAST",
    *(f"{TRAIN} {options}" for options in ("--model mlp", "--model linear", "--window 8", "--epsilon 3")),
]


def seconds(command, folder, name):
    words = {"SAMPLE": Path(sys.argv[1]).resolve(), "OUT": name, "LAST": "last"}
    began = time.perf_counter()
    subprocess.run(
        [sys.executable, "-m", "fedsentry", *(words.get(word, word) for word in command.split())],
        cwd=folder,
        env=os.environ | {"XDG_CACHE_HOME": str(folder / f"cache-{name[:-4]}")},
        check=True,
        capture_output=True,
    )
    return time.perf_counter() - began


with tempfile.TemporaryDirectory() as place:
    folder = Path(place)
    (folder / "rules.toml").write_text(write_ward(folder / "small.pcap", seed=1, attacks=list(ATTACKS)))
    for n, command in enumerate(COMMANDS):
        cold, warm = (seconds(command, folder, f"{n}{state}") for state in ("cold", "warm"))
        print(f"{cold:6.2f} s cold {warm:6.2f} s warm  {command}", flush=True)
        if command.startswith("train"):
            (folder / "last").unlink(missing_ok=True)
            (folder / "last").symlink_to(f"{n}warm")
