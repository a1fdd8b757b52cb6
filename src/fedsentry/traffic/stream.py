"""What the reader of a format is given."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import polars as pl

from fedsentry.errors import FedsentryError
from fedsentry.traffic.names import key_of

MAX_COLUMNS = 5_000


@dataclass
class Stream:
    name: str
    path: Path
    head: bytes  # the first bytes, which `read` still returns
    read: Callable[[int], bytes]
    text_columns: Collection[str] = ()  # keys of columns in which 007 is not 7
    notes: list[str] = field(default_factory=list)

    def bad_line(self, line: int, reason: str) -> None:
        raise FedsentryError(f"{self.name}, line {line}: {reason}. Mend or remove the line.")


def titled(frame: pl.DataFrame, names: Sequence[str]) -> pl.DataFrame:
    """Name the columns so that no two share a key. A repeated name gains `.1`, `.2`, as in pandas."""
    if len(names) > MAX_COLUMNS:
        raise FedsentryError(f"The table has {len(names):,} columns, and the limit is {MAX_COLUMNS:,}.")
    titles: dict[str, str] = {}
    for place, name in enumerate(names):
        title = base = name.strip() if key_of(name) else f"Unnamed: {place}"
        repeat = 0
        while key_of(title) in titles:
            repeat += 1
            title = f"{base}.{repeat}"
        titles[key_of(title)] = title
    frame = frame.clone()
    frame.columns = list(titles.values())
    return frame


def flattened(frame: pl.DataFrame) -> pl.DataFrame:
    """Nested records become columns named `outer.inner`."""
    while records := [column for column, dtype in frame.schema.items() if isinstance(dtype, pl.Struct)]:
        frame = frame.unnest(records, separator=".")
    return titled(frame, frame.columns)
