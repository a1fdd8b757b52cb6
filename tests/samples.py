"""Synthetic tables and short cuts that several tests use."""

import subprocess
import sys

import numpy as np
import polars as pl

from fedsentry.simulation.inputs import table_for
from fedsentry.training.recipes import resolve

COMMAND = [sys.executable, "-m", "fedsentry"]


def flows(rows=1500, seed=0):
    rng = np.random.default_rng(seed)
    kind = rng.choice(3, rows, p=[0.5, 0.3, 0.2])
    return pl.DataFrame(
        {
            "Duration": np.round(rng.lognormal(1.5 * kind, 0.6), 4),
            "Packets": rng.poisson(5 + 12 * (kind == 1)),
            "Bytes": np.round(rng.lognormal(7 - kind, 0.7)).astype(int),
            "Proto": np.where(rng.random(rows) < 0.2 + 0.3 * kind, "udp", "tcp"),
            "Label": np.array(["Benign", "Flood", "Scan"])[kind],
        }
    )


def read(data, test=None, **settings):
    return table_for(resolve(settings), data, test)


def assert_same_table(found, clean):
    assert found.cells.columns == clean.cells.columns
    np.testing.assert_array_equal(found.cells.numbers, clean.cells.numbers)
    words = [{name: each.to_list() for name, each in table.cells.words.items()} for table in (found, clean)]
    assert words[0] == words[1]
    assert [name.lower() for name in found.labels.names] == [name.lower() for name in clean.labels.names]
    np.testing.assert_array_equal(found.labels.index, clean.labels.index)


def cli(*arguments, **options):
    return subprocess.run(
        [*COMMAND, *map(str, arguments)], capture_output=True, text=True, timeout=200, **options
    )


def model_bytes(run):
    return (getattr(run, "path", run) / "model.safetensors").read_bytes()
