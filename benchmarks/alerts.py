"""Time EVE against CSV on a log in which most flows are attacks.

    python benchmarks/alerts.py IOT23_LOG [--times 60]

The log is repeated, and scored by a default binary model that was trained on it. Each figure is the
whole `fedsentry detect` process, the best of three turns.
"""

import argparse
import gzip
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import fedsentry

FORMS = {"EVE": [], "CSV": ["--format", "csv"], "CSV --all": ["--format", "csv", "--all"]}


def seconds_for(arguments):
    began = time.perf_counter()
    subprocess.run([sys.executable, "-m", "fedsentry", "detect", *arguments], check=True, capture_output=True)
    return time.perf_counter() - began


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("log", type=Path, help="IoT-23's gzipped conn.log.labeled")
    parser.add_argument("--times", type=int, default=60)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        run = fedsentry.train(options.log, Path(folder, "run"), task="binary")
        log = Path(folder, "conn.log")
        log.write_bytes(gzip.decompress(options.log.read_bytes()) * options.times)
        common = [run.path, log, "--out", Path(folder, "out")]
        turns = [{name: seconds_for(common + form) for name, form in FORMS.items()} for _ in range(3)]
    best = {name: min(turn[name] for turn in turns) for name in FORMS}
    for name, seconds in best.items():
        print(f"{name:10} {seconds:5.2f} s, {seconds / best['CSV']:.2f}x CSV")


if __name__ == "__main__":
    main()
