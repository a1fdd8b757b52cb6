"""Checks for data that cannot be learnt from, and for scores that flatter.

They look at all the rows, so they only report and never shape the model.
"""

from collections.abc import Sequence

import numpy as np
import polars as pl
from numpy.typing import NDArray

from fedsentry.errors import FedsentryError, listing
from fedsentry.settings import Settings
from fedsentry.simulation.connections import far_from_share
from fedsentry.simulation.splits import Partition
from fedsentry.traffic.cells import Cells, Rows
from fedsentry.traffic.labels import Labels
from fedsentry.traffic.table import Table
from fedsentry.training.coverage import cannot_alert, untested

_SAMPLE = 10_000
ALMOST_PERFECT = 0.97


def check_trainable(table: Table, classes: Labels, settings: Settings) -> None:
    """Refuse a table of one class, with the notes that may tell where the other went."""
    present = np.flatnonzero(np.bincount(classes.index[~table.is_test]))
    if len(present) < 2 and not settings.start_from:
        refusal = (
            f"Every training row is of one class, {classes.names[present[0]]}, by {table.label_origin}. "
            "Add rows of another, or check --label. If the column is a placeholder, --drop it."
        )
        raise FedsentryError(" ".join([refusal, *table.notes]))


def telltale_columns(cells: Cells, classes: Labels, rows: Rows, columns: Sequence[str]) -> dict[str, float]:
    """Columns that alone predict the label almost perfectly, with their accuracy on rows held out of
    `rows`.
    """
    rows = np.random.default_rng(0).choice(rows, min(len(rows), _SAMPLE), replace=False)
    labels, half, count = classes.index[rows], len(rows) // 2, len(classes.names)
    # Where one class is nearly everything, any column is nearly always right.
    needed = max(ALMOST_PERFECT, 1 - (1 - np.bincount(labels).max() / len(rows)) / 10)
    if half < 20 or needed == 1:
        return {}
    sample, found = cells.take(rows), {}
    for column, numbers in zip(columns, sample.numbers_of(columns).T, strict=True):
        if column in sample.words and np.isnan(numbers).all():
            numbers = sample.words[column].rank("dense").fill_null(0).to_numpy()
        # Each held-out row takes the commonest class of the nearest value at or below its own.
        known, place = np.unique(numbers[:half], return_inverse=True)
        votes = np.bincount(place * count + labels[:half], minlength=len(known) * count).reshape(-1, count)
        guess = votes.argmax(axis=1)[np.maximum(known.searchsorted(numbers[half:], "right") - 1, 0)]
        if (accuracy := float(np.mean(guess == labels[half:]))) >= needed:
            found[column] = accuracy
    return found


def seen_in_training(cells: Cells, partition: Partition, columns: Sequence[str]) -> NDArray[np.bool_]:
    """For each of the server's test rows, whether a training row equals it in every column used."""
    hashes = cells.hashes(columns)
    return pl.Series(hashes[partition.test]).is_in(pl.Series(hashes[partition.training]).implode()).to_numpy()


def split_warnings(classes: Labels, partition: Partition, test_share: float | None) -> list[str]:
    """`test_share` is what the server was to hold back, or None if it was given its test data."""

    def lacking(rows: Rows) -> list[str]:
        counts = np.bincount(classes.index[rows], minlength=len(classes.names))
        return [name for name, count in zip(classes.names, counts, strict=True) if not count]

    warnings = [*partition.notes, *cannot_alert(classes.names, classes.benign)]
    if untrained := lacking(partition.training):
        warnings.append(f"No site has training rows of {listing(untrained)}, so the model cannot learn them.")
    if len(partition.test) or test_share:
        warnings += untested(lacking(partition.test), on_server=True)
    if test_share:
        warnings += _uneven_shares(classes, partition, test_share)
    if partition.previous is not None and np.mean(classes.index[partition.previous] == classes.index) > 0.99:
        warnings.append(
            "Nearly every window holds one class, as in files sorted by label. "
            "Real traffic is mixed, so the scores flatter."
        )
    return warnings


def _uneven_shares(classes: Labels, partition: Partition, test_share: float) -> list[str]:
    held = np.zeros(len(classes.index), np.bool_)
    held[partition.test] = True
    shares = [
        f"{classes.names[n]} ({held[classes.index == n].mean():.0%})"
        for n in np.flatnonzero(far_from_share(classes.index, held, test_share))
    ]
    if not shares:
        return []
    return [
        f"The test share is far from {test_share:.0%} for {listing(shares)}, because the rows of a "
        "connection or of a window stay together. Add more connections of these classes."
    ]
