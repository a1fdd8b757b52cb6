"""What the reader of a format is given."""

from collections import Counter
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from threading import Event, Lock

import polars as pl

from fedsentry.errors import FedsentryError
from fedsentry.flows import Blocks, Tally
from fedsentry.traffic.expansion import Expansion
from fedsentry.traffic.names import key_of

MAX_COLUMNS = 5_000
EMPTY_ROWS = "rows with no value in them"

# Tables are read side by side, into one tally.
_TALLY_LOCK = Lock()


@dataclass
class Reading:
    """How inputs are read, and an account of what was passed over."""

    text_columns: Collection[str] = ()  # keys of columns in which 007 is not 7
    header: bool = True  # without one, a delimited file's columns are named 1, 2, ...
    active_timeout: float = 0  # for captures
    strict: bool = True  # a bad line is an error, and not only counted
    tally: Tally = field(default_factory=Tally)
    stop: Event | None = None  # ends the inputs early
    expansion: Expansion = field(default_factory=Expansion)


@dataclass
class Stream:
    """One input, unpacked."""

    source: Blocks
    path: Path | None  # None for a pipe
    reading: Reading
    seekable_file: Callable[[], Path]  # the same bytes, for a format that is read from its end

    @property
    def name(self) -> str:
        return self.source.name

    def bad_line(self, line: int, reason: str) -> None:
        self.source.bad_lines(line, reason)

    def leave_out(self, cause: str, lines: int) -> None:
        """Count sound lines that are no rows."""
        if lines:
            with _TALLY_LOCK:
                self.reading.tally.left_out[cause] += lines


def check_width(columns: int, name: str) -> None:
    """Refuse a table that has too many columns."""
    if columns > MAX_COLUMNS:
        raise FedsentryError(
            f"{name} has {columns:,} columns or more, and the limit is {MAX_COLUMNS:,}. Give fewer."
        )


def titled(frame: pl.DataFrame, names: Sequence[str]) -> pl.DataFrame:
    """Name the columns so that no two share a key."""
    check_width(len(names), "The table")
    frame = frame.clone()
    frame.columns = list(unique_titles(names).values())
    return frame


def unique_titles(names: Iterable[str]) -> dict[str, str]:
    """A title for each name, by its key. A repeated name gains `.1`, `.2`, as in pandas."""
    titles: dict[str, str] = {}
    repeats: Counter[str] = Counter()
    for place, name in enumerate(names):
        title = base = name.strip() if key_of(name) else f"Unnamed: {place}"
        while key_of(title) in titles:
            repeats[key_of(base)] += 1
            title = f"{base}.{repeats[key_of(base)]}"
        titles[key_of(title)] = title
    return titles


def flattened(frame: pl.DataFrame) -> pl.DataFrame:
    """Nested records become columns named `outer.inner`."""
    while records := [column for column, dtype in frame.schema.items() if isinstance(dtype, pl.Struct)]:
        frame = frame.unnest(records, separator=".")
    return titled(frame, frame.columns)
