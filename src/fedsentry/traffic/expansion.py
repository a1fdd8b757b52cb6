"""Refuse input that takes far more room than its bytes on disk, before it fills the memory."""

from threading import Lock

import polars as pl

from fedsentry.errors import FedsentryError

# Real traffic packs some tens of times, floods included. One row without end packs hundreds of times.
MOST_TIMES = 150
# Below this, any input is read, however well it packs.
FREE_BYTES = 256 << 20
# Beside its cells, a row has a label, a time and a place in a split.
ROW_BYTES = 32
_NUMBER_BYTES = 4
_TEXT_BYTES = 16


class Expansion:
    """One account for all the inputs of a reading, so that many small ones count as one large one."""

    def __init__(self) -> None:
        self._lock = Lock()
        self._stored = 0.0
        self._unpacked = 0
        self._held = 0

    def add(self, name: str, *, stored: float = 0, unpacked: int = 0, held: int = 0) -> None:
        """Count bytes of the input `name`: as `stored`, once `unpacked`, and as rows `held` in memory."""
        with self._lock:
            self._stored += stored
            self._unpacked += unpacked
            self._held += held
        self.check_room(name, 0)

    def check_room(self, name: str, more: int) -> None:
        """Refuse the input `name` if there is no room for rows of `more` bytes."""
        if max(self._unpacked, self._held + more) > max(FREE_BYTES, MOST_TIMES * self._stored):
            raise FedsentryError(
                f"{name} expands to over {FREE_BYTES >> 20} MB and over {MOST_TIMES} times its size, "
                "which is the limit. If it is real traffic, unpack it, or save it as plain CSV."
            )


def memory_for(rows: int, schema: pl.Schema) -> int:
    """About how many bytes training takes to hold such rows."""
    cells = sum(_NUMBER_BYTES if dtype.is_numeric() else _TEXT_BYTES for dtype in schema.dtypes())
    return rows * (ROW_BYTES + cells)
