"""Makes the README's picture: `python docs/screenshot.py`. Needs the `test` extra, and chromium on PATH.

It shows the console in the middle of a run on synthetic traffic, with three sites broken on purpose.
"""

import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from playwright.sync_api import expect, sync_playwright

import fedsentry
from fedsentry.flows.synthetic import ATTACKS, write_ward
from fedsentry.runs.folder import RunFolder

NAME, ROUND = "synthetic-wards", 24


def photograph(link):
    with sync_playwright() as playwright:
        flags = ["--disable-background-networking", "--disable-component-update"]
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=flags)
        page = browser.new_page(viewport={"width": 1280, "height": 900}, device_scale_factor=1.5)
        page.goto(link)
        page.get_by_role("link", name=NAME).click()
        expect(page.locator("#g-kernel .chart:has(canvas)")).to_have_count(2, timeout=30_000)
        row = page.locator("#g-kernel tbody tr").nth(3).bounding_box()
        clip = {"x": 0, "y": 0, "width": 1280, "height": row["y"] + row["height"]}
        page.screenshot(path=Path(__file__).with_name("console.png"), full_page=True, clip=clip)


with tempfile.TemporaryDirectory() as scratch:
    root = Path(scratch, "runs")
    root.mkdir()
    wards, rules = Path(scratch, "wards"), Path(scratch, "rules.toml")
    wards.mkdir()
    for n in range(1, 11):
        rules.write_text(write_ward(wards / f"ward-{n:02}.pcap", seed=n, attacks=list(ATTACKS), minutes=2))
    command = [sys.executable, "-m", "fedsentry", "console", root, "--port", "0"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, text=True) as console:

        def on_round(event, settings):
            if event["round"] == ROUND:
                photograph(console.stdout.readline().strip())
                RunFolder(root / NAME).ask_to_stop()

        try:
            faults = ["flip:1", "scale:1", "drop:1"]
            fedsentry.train(
                wards,
                root / NAME,
                rules=rules,
                split="file",
                rounds=40,
                epochs=1,
                fault=faults,
                on_round=on_round,
            )
        finally:
            console.terminate()
