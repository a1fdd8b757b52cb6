"""Time and memory on large input: `python benchmarks/size.py DATA_FOLDER WORK_FOLDER PART...`.

The stand-in has CICIoMT2024's shape (72 files, 8.8 million rows, 45 columns) and repeats the rows of
the official sample files under other names. It times the code, and says nothing about detection.
"""

import argparse
import json
import os
import shutil
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import polars as pl

from fedsentry.traffic.known import CATEGORIES

FILES = {"train": (51, 7_160_831), "test": (21, 1_614_182)}
READERS = {
    "polars": "import polars as pl; began = now(); pl.read_csv(sys.argv[1] + '/*/*.csv')",
    "fedsentry": (
        "from fedsentry.settings import Settings; from fedsentry.traffic import sources, table; "
        "began = now(); "
        "table.read_table(sources.sources_of(sys.argv[1]), Settings(), table.flows.Tally())"
    ),
}


def stand_in(data, folder, share):
    if folder.exists():
        return folder
    samples = [
        pl.read_csv(each, infer_schema_length=None)
        for each in sorted(data.glob("ciciomt2024/official/test/*"))
    ]
    names = list(CATEGORIES)
    for side, (files, rows) in FILES.items():
        (folder / side).mkdir(parents=True)
        for n in range(files):
            sample = samples[n % len(names) % len(samples)].cast(pl.Float64)
            drawn = sample.sample(round(share * rows / files), with_replacement=True, seed=n)
            drawn.write_csv(folder / side / f"{names[n % len(names)]}{n // len(names) + 1}_{side}.pcap.csv")
    return folder


def measured(*command):
    """Seconds, peak gigabytes and the output."""
    began = time.perf_counter()
    with subprocess.Popen(
        [sys.executable, *map(str, command)], stdout=subprocess.PIPE, stderr=subprocess.DEVNULL
    ) as process:
        printed = process.stdout.read()
        _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"{command} failed")
    return time.perf_counter() - began, usage.ru_maxrss / 1e6, printed


def train(name, out, *options):
    shutil.rmtree(out, ignore_errors=True)
    seconds, peak, printed = measured("-m", "fedsentry", "train", *options, "--out", out, "--json")
    summary = json.loads(printed)
    print(
        f"{name:34}{seconds:7.1f} s  {summary['seconds'] / summary['rounds']:.3f} s a round  {peak:.2f} GB",
        flush=True,
    )


def read(data, work):
    folder = stand_in(data, work / "full", 1)
    for name, code in list(READERS.items()) * 2:
        program = f"import sys; from time import perf_counter as now; {code}; print(now() - began)"
        _, peak, printed = measured("-c", program, folder)
        print(f"{name:10} reads it in {float(printed):.1f} s  {peak:.2f} GB", flush=True)


def full(data, work):
    train("the stand-in", work / "run", stand_in(data, work / "full", 1))


def tenth(data, work):
    train("a tenth of it", work / "run", stand_in(data, work / "tenth", 0.1))


def sites(data, work):
    sample = pl.read_csv(data / "ciciomt2024/sample-39col.csv.gz", infer_schema_length=None)
    sample.sample(500_000, with_replacement=True, seed=0).write_parquet(table := work / "sites.parquet")
    for recipe in ("plain", "tuned"):
        for count in (20, 1000):
            options = [
                "--split",
                "iid",
                "--sites",
                count,
                "--recipe",
                recipe,
                "--rounds",
                8,
                "--task",
                "category",
            ]
            train(f"{count:,} sites of {400_000 // count:,} rows, {recipe}", work / "run", table, *options)


def rounds(data, work):
    rng = np.random.default_rng(0)
    pl.DataFrame(rng.random((4000, 10))).with_columns(label=rng.integers(3, size=4000)).write_parquet(
        table := work / "small.parquet"
    )
    for count in (100, 1000):
        train(f"{count:,} rounds", work / "run", table, "--rounds", count, "--epochs", 1)


if __name__ == "__main__":
    parts = {each.__name__: each for each in (read, full, tenth, sites, rounds)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("work", type=Path, help="takes 3 GB")
    parser.add_argument("parts", nargs="+", choices=parts)
    arguments = parser.parse_args()
    arguments.work.mkdir(parents=True, exist_ok=True)
    for part in arguments.parts:
        parts[part](arguments.data, arguments.work)
