"""What the reader of a format is given."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from threading import Event

import polars as pl

from fedsentry.errors import FedsentryError
from fedsentry.flows import Blocks, Tally
from fedsentry.traffic.names import key_of

MAX_COLUMNS = 5_000


@dataclass
class Reading:
    """How inputs are read, and an account of what was passed over."""

    text_columns: Collection[str] = ()  # keys of columns in which 007 is not 7
    header: bool = True  # without one, a delimited file's columns are named 1, 2, ...
    active_timeout: float = 0  # for captures
    strict: bool = True  # a bad line is an error, and not only counted
    tally: Tally = field(default_factory=Tally)
    stop: Event | None = None  # ends the inputs early


@dataclass
class Stream:
    source: Blocks
    path: Path | None  # None for a pipe
    head: bytes  # the first bytes, which `source` still returns
    reading: Reading

    @property
    def name(self) -> str:
        return self.source.name

    @property
    def file(self) -> Path:
        if self.path is None:
            raise FedsentryError(
                f"{self.name} is in a format that cannot be streamed. Name its file instead."
            )
        return self.path

    def bad_line(self, line: int, reason: str) -> None:
        self.source.bad_lines(line, reason)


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
