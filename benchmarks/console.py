"""How fast the report and the console are: `python benchmarks/console.py DATA`.

It trains a default run on DATA, and then one of 100 sites whose rounds it repeats up to 1,000.
Needs the `test` extra, and chromium on PATH.
"""

import argparse
import json
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager
from itertools import cycle
from pathlib import Path

from playwright.sync_api import expect, sync_playwright

import fedsentry
from fedsentry.runs.folder import RunFolder

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("data")
parser.add_argument("--keep", type=Path, help="a folder in which to keep the runs for the next time")
parser.add_argument("--repeats", type=int, default=3)
arguments = parser.parse_args()

# A real site's events are longer than a simulated one's.
USAGE = {
    "seconds": 0.21,
    "cpu_seconds": 0.19,
    "memory_bytes": 412_000_000,
    "bytes_sent": 182_000,
    "bytes_received": 181_000,
}
REPORT = """
import sys, time, pathlib, fedsentry.runs.folder
began = time.perf_counter()
from fedsentry.report import write_report
write_report(pathlib.Path(sys.argv[1]))
print(time.perf_counter() - began)
"""


def show(what, seconds):
    print(f"{what:62} median {statistics.median(seconds):.2f} s, worst {max(seconds):.2f} s", flush=True)


def lengthen(short, long, rounds):
    shutil.copytree(short, long, ignore=shutil.ignore_patterns("events.jsonl", "summary.json"))
    events = list(RunFolder(short).rounds())
    for event in events:
        for site in event["sites"].values():
            site["resources"] = {"training": USAGE, "evaluating": USAGE}
    for number, event in zip(range(1, rounds + 1), cycle(events)):
        RunFolder(long).log(event | {"round": number})
    config = long / "config.toml"
    config.write_text(config.read_text().replace(f"rounds = {len(events)}\n", f"rounds = {rounds}\n"))


@contextmanager
def console(root):
    command = [sys.executable, "-m", "fedsentry", "console", root, "--port", "0"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, text=True) as process:
        try:
            yield process.stdout.readline().strip()
        finally:
            process.terminate()


def open_run(browser, link, name):
    """From the list of runs to the run's page, with the charts on its first screen drawn."""
    page = browser.new_page(viewport={"width": 1366, "height": 900})
    page.goto(link)
    began = time.perf_counter()
    page.goto(f"{link.partition('?')[0]}run?run={name}")
    page.locator(".chart canvas").first.wait_for()
    first = time.perf_counter() - began
    expect(page.locator(".chart:not(:has(canvas))")).to_have_count(0, timeout=60_000)
    return page, first, time.perf_counter() - began


def delays(page, path, rounds=10):
    """From appending a round to the first frame that shows it."""
    folder, found = RunFolder(path), []
    events = path / "events.jsonl"
    size, event = events.stat().st_size, json.loads(events.read_bytes().rsplit(b"\n", 2)[1])
    wait = """text => new Promise(done => {
        const look = () => document.querySelector("#round").textContent.includes(text)
            ? setTimeout(() => requestAnimationFrame(done)) : requestAnimationFrame(look);
        look();
    })"""
    with folder.locked():
        for n in range(1, rounds + 1):
            time.sleep(0.3 + 0.037 * n)
            began = time.perf_counter()
            folder.log(event | {"round": event["round"] + n})
            page.evaluate(wait, f" {event['round'] + n:,} of")
            found.append(time.perf_counter() - began)
    with events.open("r+b") as file:
        file.truncate(size)
    return found


with tempfile.TemporaryDirectory() as scratch, sync_playwright() as playwright:
    root = arguments.keep or Path(scratch)
    for name, settings in (("default", {}), ("hundred", {"sites": 100, "rounds": 12, "fault": "flip:3"})):
        if not (root / name).exists():
            fedsentry.train(arguments.data, root / name, **settings)
    for name, short, rounds in (("short", "default", 50), ("long", "hundred", 1000)):
        if not (root / name).exists():
            lengthen(root / short, root / name, rounds)

    command = [sys.executable, "-c", REPORT, root / "default"]
    show(
        "report of a default run, with its imports",
        [float(subprocess.check_output(command)) for _ in range(5)],
    )
    print(f"its size: {(root / 'default' / 'report.html').stat().st_size / 1e6:.2f} MB")
    print(f"events of the long run: {(root / 'long' / 'events.jsonl').stat().st_size / 1e6:.0f} MB")

    flags = ["--disable-background-networking", "--disable-component-update", "--disable-gpu"]
    browser = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=flags)
    for name, what in (("short", "50 rounds, 20 sites"), ("long", "1,000 rounds, 100 sites")):
        times = []
        for repeat in range(arguments.repeats):
            # A new console each time, so that nothing has been read before.
            with console(root) as link:
                page, *seconds = open_run(browser, link, name)
                times.append(seconds)
                if repeat == 0:
                    show(f"{what}: a finished round appears", delays(page, root / name))
                page.close()
        show(f"{what}: opens, with its first chart", [first for first, _ in times])
        show(f"{what}: every chart is drawn", [every for _, every in times])
