"""Measure the federation of real processes. Linux only.

python benchmarks/federation.py empty --flower ENV/bin/python   an empty round, here and on the peers
python benchmarks/federation.py soak DATA                       one site's memory and threads over 500 rounds
python benchmarks/federation.py resources RUN...                what each site used in finished runs
"""

import argparse
import json
import statistics
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from itertools import pairwise
from pathlib import Path

import numpy as np
import polars as pl
import psutil
from speed import OFFLINE

from fedsentry.runs.folder import RunFolder

FEDSENTRY = [sys.executable, "-m", "fedsentry"]
# With process ids of its own as well, so that whatever a peer starts ends with it.
CONTAINED = [OFFLINE[0], "--pid", "--fork", "--kill-child", "--mount-proc", *OFFLINE[1:]]


def run(*command):
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True)
    if done.returncode:
        sys.exit(done.stdout + done.stderr)


def ours(folder, sites):
    """As near to empty as the product goes: each site still takes a step, and the model is scored and
    saved.
    """
    x = np.random.default_rng(0).normal(size=50 * sites)
    pl.DataFrame({"x": x, "label": x > 0}).write_csv(folder / "rows.csv")
    options = f"--engine flare --model linear --split iid --epochs 1 --rounds 100 --sites {sites}".split()
    run(*CONTAINED, *FEDSENTRY, "train", folder / "rows.csv", "--out", folder / "run", *options)
    return [event["time"] for event in RunFolder(folder / "run").rounds()]


def peer(python, name, folder, sites, rounds):
    run(
        *CONTAINED,
        python,
        Path(__file__).resolve().parent / "peers" / f"empty_{name}.py",
        folder,
        sites,
        rounds,
    )
    return json.loads((folder / "ends").read_text())


def empty(options):
    entrants = {
        "fedsentry": lambda folder: ours(folder, options.sites),
        "nvflare": lambda folder: peer(sys.executable, "nvflare", folder, options.sites, options.rounds),
        "flower": lambda folder: peer(options.flower, "flower", folder, options.sites, options.rounds),
    }
    for name in options.only or [name for name in entrants if name != "flower" or options.flower]:
        with tempfile.TemporaryDirectory() as folder:
            seconds = [later - earlier for earlier, later in pairwise(entrants[name](Path(folder)))]
        spread = f"{min(seconds):.3f} to {max(seconds):.3f} over {len(seconds)} rounds"
        print(f"{name:10} {statistics.median(seconds):.3f} s a round ({spread})", flush=True)


def soak(options):
    """Through the commands that an operator gives. The one site holds all of the data."""
    with tempfile.TemporaryDirectory() as temporary:
        federation, site = Path(temporary, "federation"), Path(temporary, "site")
        run(*FEDSENTRY, "federation", "create", federation, "--address", f"127.0.0.1:{options.port}")
        run(
            *FEDSENTRY, "site", "request", site, "--invitation", federation / "invitation.json", "--name", "a"
        )
        run(*FEDSENTRY, "federation", "approve", federation, site / "request.json", "--rows", 10**9)
        run(*FEDSENTRY, "site", "install", site, federation / "certificates" / "a.json")
        job = ["--rounds", options.rounds, *(f"--set={each}" for each in options.set)]
        run(*FEDSENTRY, "coordinator", "submit", federation, "soak", *job)
        commands = {"coordinator": [federation], "site": [site, *options.data]}
        processes = {
            role: psutil.Popen([*FEDSENTRY, role, "start", *arguments], stderr=subprocess.DEVNULL)
            for role, arguments in commands.items()
        }
        try:
            watch(RunFolder(federation / "runs" / "soak"), processes, options.rounds)
        finally:
            for process in processes.values():
                process.kill()
                process.wait()


def watch(folder, processes, rounds):
    marks = [rounds // 25, *range(rounds // 5, rounds, rounds // 5), rounds - rounds // 50]
    while not folder.finished:
        if any(process.poll() is not None for process in processes.values()):
            sys.exit("A process ended early. Run its command to see why.")
        events = folder.path / "events.jsonl"
        done = events.read_bytes().count(b'"event":"round"') if events.exists() else 0
        if marks and done >= marks[0]:
            marks.pop(0)
            used = [
                f"{role} {each.memory_info().rss / 1e6:.0f} MB, {each.num_threads()} threads"
                for role, each in processes.items()
            ]
            print(f"round {done:4}: {'; '.join(used)}", flush=True)
        time.sleep(0.2)
    peak = Path(f"/proc/{processes['site'].pid}/status").read_text().partition("VmHWM:")[2].split()[0]
    print(
        f"The site held {folder.summary()['sites']['a']['rows']:,} rows, and "
        f"{int(peak) * 1024 / 1e6:.0f} MB at most."
    )


def resources(options):
    print("run | rounds | seconds | accuracy | for a site: CPU s | peak MB | MB sent | MB received")
    for path in options.runs:
        folder, by_site = RunFolder(path), defaultdict(list)
        for event in folder.rounds():
            for name, site in event["sites"].items():
                by_site[name] += site["resources"].values()
        phases, summary = [each for site in by_site.values() for each in site], folder.summary()
        cpu, sent, received = (
            sum(each[measure] for each in phases) / len(by_site)
            for measure in ("cpu_seconds", "bytes_sent", "bytes_received")
        )
        peak = max(each["memory_bytes"] for each in phases)
        print(
            f"{path} | {summary['rounds']} | {summary['seconds']:.1f} | {summary['test']['accuracy']:.4f} | "
            f"{cpu:.1f} | {peak / 1e6:.0f} | {sent / 1e6:.1f} | {received / 1e6:.1f}"
        )


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    commands = parser.add_subparsers(required=True)
    parsers = {each: commands.add_parser(each.__name__) for each in (empty, soak, resources)}
    for command, each in parsers.items():
        each.set_defaults(command=command)
    parsers[empty].add_argument("--flower", metavar="PYTHON", help="an interpreter that has flwr")
    parsers[empty].add_argument("--only", action="append", choices=("fedsentry", "nvflare", "flower"))
    parsers[empty].add_argument("--sites", type=int, default=5)
    parsers[empty].add_argument("--rounds", type=int, default=6, help="on each peer")
    parsers[soak].add_argument("data", nargs="+")
    parsers[soak].add_argument("--rounds", type=int, default=500)
    parsers[soak].add_argument("--port", type=int, default=8002)
    parsers[soak].add_argument("--set", action="append", default=[], metavar="KEY=VALUE")
    parsers[resources].add_argument("runs", nargs="+", type=Path)
    options = parser.parse_args()
    options.command(options)


if __name__ == "__main__":
    main()
