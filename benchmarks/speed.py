"""Time one federated job on fedsentry and on its peers, taking turns.

    python benchmarks/speed.py --peer fedjax=ENV/bin/python --peer flower=OTHER/bin/python

The job is FedAvg with every site in every round: a 64-unit GRU, SGD at 0.01, batch 64, one epoch,
and the test rows scored after each round. The rows are synthetic, and time the job only.
Each process runs in a network namespace of its own, with only loopback up.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import polars as pl

OFFLINE = ["unshare", "--map-root-user", "--net", "sh", "-c", 'ip link set lo up && exec "$@"', "sh"]


def write_job(folder, size):
    rng, tested = np.random.default_rng(0), size.rows // 4
    y = rng.integers(size.classes, size=size.rows + tested)
    x = rng.standard_normal((len(y), size.features), np.float32)
    x += 0.3 * rng.standard_normal((size.classes, size.features), np.float32)[y]
    x = (x - x.mean(axis=0)) / x.std(axis=0)
    limits = rng.dirichlet(np.full(size.sites, 0.5), size.classes).cumsum(axis=1, dtype=np.float32)
    site = (rng.random(len(y), np.float32)[:, None] > limits[y, :-1]).sum(axis=1)
    table = pl.DataFrame(x, orient="row").with_columns(label=y, site=site)
    table[tested:].write_parquet(folder / "train.parquet")
    table[:tested].drop("site").write_parquet(folder / "test.parquet")
    np.savez(folder / "test.npz", x=x[:tested, None], y=y[:tested])
    for number in np.unique(site[tested:]):
        own = tested + np.flatnonzero(site[tested:] == number)
        np.savez(folder / f"site-{number}.npz", x=x[own, None], y=y[own])


def timed(command, **environment):
    began = time.perf_counter()
    done = subprocess.run(
        [*OFFLINE, *map(str, command)], capture_output=True, text=True, env=os.environ | environment
    )
    if done.returncode:
        sys.exit(done.stderr)
    return time.perf_counter() - began, done.stdout


def ours(folder, rounds, cache):
    out = Path(tempfile.mkdtemp(dir=folder))
    command = [
        sys.executable,
        "-m",
        "fedsentry",
        "train",
        folder / "train.parquet",
        "--test",
        folder / "test.parquet",
    ]
    command += [
        "--split",
        "column:site",
        "--site-split",
        "100/0/0",
        "--recipe",
        "plain",
        "--rounds",
        rounds,
        "--out",
        out,
    ]
    whole, _ = timed(command, XDG_CACHE_HOME=str(cache or out.with_suffix(".cache")))
    events = [json.loads(line) for line in (out / "events.jsonl").read_text().splitlines()]
    events = [event for event in events if event["event"] == "round"]
    return statistics.median(event["seconds"] for event in events[1:]), whole, events[-1]["test"]["accuracy"]


def peer(folder, rounds, name, python):
    whole, printed = timed([python, Path(__file__).with_name("peers") / f"on_{name}.py", folder, rounds])
    marks = [json.loads(line[6:]) for line in printed.splitlines() if line.startswith("round ")]
    return float(np.median(np.diff([clock for clock, _ in marks]))), whole, marks[-1][1]


def share_of_peak(size, seconds):
    """Our matrix products against NumPy's best float32 rate on all cores."""
    a, best = np.ones((2048, 2048), np.float32), 0
    for _ in range(8):
        began = time.perf_counter()
        a @ a
        best = max(best, 2 * 2048**3 / (time.perf_counter() - began))
    # Two gates of 64 units and the head. Backwards, the gates need one product and the head two.
    gates, head = 2 * size.features * 128, 2 * 64 * size.classes
    rate = (size.rows * (2 * gates + 3 * head) + size.rows // 4 * (gates + head)) / seconds
    print(
        f"a round runs at {rate / 1e9:.0f} GFLOP/s, {rate / best:.0%} of the {best / 1e9:.0f} of a "
        "large product"
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument(
        "--peer", action="append", default=[], metavar="NAME=PYTHON", help="fedjax, flower or pfl"
    )
    for name, default in {
        "rows": 400_000,
        "features": 45,
        "classes": 6,
        "sites": 20,
        "rounds": 8,
        "turns": 3,
    }.items():
        parser.add_argument(f"--{name}", type=int, default=default)
    size = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        write_job(folder, size)
        ours(folder, 2, folder / "cache")
        entrants = {
            "fedsentry": lambda: ours(folder, size.rounds, folder / "cache"),
            "fedsentry, no kernel cache": lambda: ours(folder, size.rounds, None),
        }
        for name, python in (each.split("=", 1) for each in size.peer):
            entrants[name] = lambda name=name, python=python: peer(folder, size.rounds, name, python)
        turns = [[run() for run in entrants.values()] for _ in range(size.turns)]
    medians = np.median(turns, axis=0)
    print(f"{'':28}{'s a round':>10}{'':8}{'s in all':>10}{'':8}{'accuracy':>10}")
    for name, (round_, whole, accuracy) in zip(entrants, medians, strict=True):
        print(
            f"{name:28}{round_:10.3f}{round_ / medians[0, 0]:7.1f}x{whole:10.1f}"
            f"{whole / medians[0, 1]:7.1f}x{accuracy:10.3f}"
        )
    share_of_peak(size, medians[0, 0])


if __name__ == "__main__":
    main()
