"""Connections that were guessed from a table's columns are kept whole only while the split stays sound.

A flow id may be a placeholder, a constant, or a counter that starts again. These checks look at all the rows.
"""

from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

from fedsentry.traffic.cells import Rows

# If more rows than this differ in class from the first of their connection, the ids are reused.
_MOST_STRAYS = 0.1
# A held-out share is sound within this factor of what it should be, give or take so many rows.
_FACTOR = 2
_SLACK = 2


def within_files(connections: Rows, classes: NDArray[np.int32], files: NDArray[np.int32]) -> Rows:
    """If the ids are reused, they may start again in each file. Then a connection ends with its file."""
    if not _are_reused(connections, classes):
        return connections
    _, first, place = np.unique(
        connections * (files.max() + 1) + files, return_index=True, return_inverse=True
    )
    return first[place]


def sound_connections(
    connections: Rows, classes: NDArray[np.int32], ill_served: Callable[[Rows], NDArray[np.bool_]]
) -> Rows:
    """For each row the first row of its connection, or itself where the connection has to be cut.

    `ill_served` tries a split with given connections, and marks the rows whose class or site it wrecks.
    """
    rows = np.arange(len(connections))
    if _are_reused(connections, classes):
        mixed = connections[classes != classes[connections]]
        connections = np.where(np.isin(connections, mixed), rows, connections)
    while (connections != rows).any():
        sizes = np.bincount(connections)
        suspects = np.unique(connections[ill_served(connections)])
        largest = sizes[suspects].max(initial=1)
        if largest == 1:
            break
        # The largest go first, since a placeholder should not cost the true connections beside it.
        cut = suspects[2 * sizes[suspects] > largest]
        connections = np.where(np.isin(connections, cut), rows, connections)
    return connections


def far_from_share(groups: NDArray[np.int32], held: NDArray[np.bool_], share: float) -> NDArray[np.bool_]:
    """For each group, whether far more or far fewer of its rows are held out than `share`."""
    due = share * np.bincount(groups)
    found = np.bincount(groups, weights=held)
    return (found < due / _FACTOR - _SLACK) | (found > due * _FACTOR + _SLACK)


def _are_reused(connections: Rows, classes: NDArray[np.int32]) -> bool:
    return bool(np.mean(classes != classes[connections]) > _MOST_STRAYS)
