"""What pages are made of. Every string here is plain text; only the templates make markup."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar, Literal

Tone = Literal["", "good", "warn", "bad", "quiet"]
NOTHING = "–"


@dataclass(frozen=True)
class Cell:
    text: str
    tone: Tone = ""  # shown as a badge with a shape of its own, so never by colour alone
    link: str = ""
    bar: float | None = None  # a share, drawn beside the text


@dataclass(frozen=True)
class Tile:
    label: str
    value: str
    detail: str = ""


@dataclass(frozen=True)
class Table:
    kind: ClassVar[str] = "table"
    title: str
    header: Sequence[str]
    rows: Sequence[Sequence[str | Cell]]
    note: str = ""
    words: Collection[int] = (0,)  # the columns that are no numbers
    prose: int | None = None  # the column that holds sentences
    wide: bool = True


@dataclass(frozen=True)
class Figure:
    kind: ClassVar[str] = "figure"
    title: str
    chart: dict[str, Any]  # from `charts`
    note: str = ""
    wide: bool = False


@dataclass(frozen=True)
class Pairs:
    kind: ClassVar[str] = "pairs"
    title: str
    items: dict[str, str]


@dataclass(frozen=True)
class Section:
    title: str
    blocks: Sequence[Table | Figure | Pairs | None]
    note: str = ""

    def __bool__(self) -> bool:
        return any(self.blocks) or bool(self.note)


@dataclass(frozen=True)
class Page:
    title: str
    subtitle: str = ""
    answer: str = ""
    tiles: Sequence[Tile] = ()
    warnings: Sequence[str] = ()
    notes: Sequence[str] = ()
    lead: Table | None = None
    sections: Sequence[Section] = field(default_factory=list)
    grave_warnings: Sequence[str] = ()  # shown before all else


def decimal(value: float | None, digits: int = 3) -> str:
    return NOTHING if value is None else f"{value:,.{digits}f}"


def percent(value: float | None) -> str:
    if value is None:
        return NOTHING
    # One false alarm in 5,000 is not none.
    return f"{value:.2%}" if 0 < min(value, 1 - value) < 0.01 else f"{value:.1%}"


def threshold_text(score: float | None) -> str:
    """With the digits that tell it from 0 and 1."""
    return decimal(score, 3 if score is None or 0.001 <= score <= 0.999 else 7)


def size(count: float | None) -> str:
    if count is None:
        return NOTHING
    unit, scale = ("GB", 1e9) if count >= 1e9 else ("MB", 1e6) if count >= 1e6 else ("kB", 1e3)
    return f"{count / scale:,.1f} {unit}"


def duration(seconds: float) -> str:
    if seconds < 120:
        return f"{seconds:.1f} s"
    return f"{seconds / 60:.0f} min" if seconds < 7200 else f"{seconds / 3600:.1f} h"


def counted(count: float, noun: str) -> str:
    return f"{count:,.0f} {noun}{'' if count == 1 else 's'}"


def setting(value: object) -> str:
    if isinstance(value, bool):
        return str(value).lower()
    return (", ".join(map(str, value)) if isinstance(value, list) else str(value)) or NOTHING
