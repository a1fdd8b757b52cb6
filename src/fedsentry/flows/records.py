"""Tables of integers, held as one NumPy array a column."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from fedsentry.flows.clock import Ints

Records = dict[str, Ints]
Mask = NDArray[np.bool_]


def size(records: Records) -> int:
    return len(next(iter(records.values()), ()))


def take(records: Records, rows: Ints | Mask | slice) -> Records:
    if isinstance(rows, slice):
        return {name: column[rows] for name, column in records.items()}
    places = np.flatnonzero(rows) if rows.dtype == np.bool_ else rows
    return {name: column.take(places) for name, column in records.items()}


def concat(parts: Sequence[Records]) -> Records:
    """Join tables that have the same columns, or none."""
    parts = [part for part in parts if part]
    if len(parts) <= 1:
        return parts[0] if parts else {}
    return {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}


def run_starts(*columns: Ints) -> Mask:
    """Mark the rows that differ from the row before in any of `columns`."""
    starts = np.zeros(len(columns[0]), np.bool_)
    starts[:1] = True
    for column in columns:
        starts[1:] |= column[1:] != column[:-1]
    return starts
