"""One private epoch beside a plain one and beside Opacus.

    python benchmarks/privacy.py SAMPLE --opacus ENV/bin/python

One site, one thread, the 32-unit GRU, and 8 Poisson steps an epoch, as in a default private run. The
noise comes from the operating system, as at a real site. The plain epoch is that of a run without privacy.
"""

import argparse
import statistics
import subprocess
import tempfile
import time
from pathlib import Path

from fedsentry.privacy.noise import SystemNoise
from fedsentry.simulation.federation import Federation
from fedsentry.simulation.inputs import table_for
from fedsentry.traffic.labels import classes_for
from fedsentry.training.continuing import first_model
from fedsentry.training.private_site import PrivateSite
from fedsentry.training.protocol import Task
from fedsentry.training.recipes import resolve

parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
parser.add_argument("sample")
parser.add_argument("--opacus", metavar="PYTHON", help="of an environment with opacus")
arguments = parser.parse_args()
table = table_for(resolve({}), arguments.sample, None)
classes = classes_for(table.labels, "category", ())


def epoch(site, plan):
    site.prepare(plan)
    task, seconds = Task(1, first_model(plan), {}, 0.01), []
    for _ in range(8):
        began = time.perf_counter()
        site.train(task)
        seconds.append(time.perf_counter() - began)
    return statistics.median(seconds[1:])


for rows in (3_000, 30_000):
    given = {
        "task": "category",
        "sites": 1,
        "site_rows": rows,
        "site_split": "100/0/0",
        "hidden": 32,
        "bins": 8,
        "whitening": 0,
        "dropout": 0,
        "epochs": 1,
    }
    with tempfile.TemporaryDirectory() as folder:
        federation = Federation.of(table, classes, resolve(given), Path(folder))
        plain, plan, settings = (
            epoch(federation.sites[0], federation.plan),
            federation.plan,
            resolve(given | {"epsilon": 3}),
        )
        site = PrivateSite(federation.sites[0], settings, None)
        site._noise = lambda _: SystemNoise()
        private = epoch(site, type(plan)(settings, plan.card, plan.class_shares))
    line = (
        f"{rows:,} rows: plain {1000 * plain:.1f} ms, private {1000 * private:.1f} ms "
        f"({private / plain:.1f}x)"
    )
    if arguments.opacus:
        script = Path(__file__).with_name("peers") / "on_opacus.py"
        for mode in ("hooks", "ghost"):
            theirs = float(
                subprocess.check_output(
                    [arguments.opacus, script, str(rows), str(plan.card.encoder.width), mode],
                    stderr=subprocess.DEVNULL,
                )
            )
            line += f", Opacus {mode} {1000 * theirs:.0f} ms ({theirs / private:.1f}x)"
    print(line, flush=True)
