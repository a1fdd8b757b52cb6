"""What is known of a group of flagged rows, in bounded memory."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Generic, NamedTuple, TypeVar

from fedsentry.detection.scoring import Scored

# An alert lists this many of its targets, ports and sources: enough for the scan of a whole /24.
MOST_NAMED = 256
# Distinct values are counted this far, which is every port. Past it only the busiest are remembered.
MOST_COUNTED = 65_536

Value = TypeVar("Value", str, int)


class Row(NamedTuple):
    """One flagged row."""

    chunk: Scored
    place: int
    score: float


class Members(NamedTuple):
    """What one chunk adds to a group. The lists have an entry for each source, target and port together."""

    first_place: int
    since: float
    until: float
    sources: list[str | None]
    targets: list[str | None]
    ports: list[int | None]
    rows: list[int]
    scores: list[float]  # the highest
    places: list[int]  # of the row that has it


class Census(Generic[Value]):
    """Rows by address or by port."""

    def __init__(self) -> None:
        self.rows: dict[Value | None, int] = {}
        self.distinct = 0

    def add(self, values: Sequence[Value | None], rows: Sequence[int]) -> None:
        counted = self.rows
        for value, count in zip(values, rows, strict=True):
            counted[value] = counted.get(value, 0) + count
        counted.pop(None, None)
        self.distinct = min(max(self.distinct, len(counted)), MOST_COUNTED)
        if len(counted) > MOST_COUNTED:
            self.rows = {value: counted[value] for value in self.busiest()}

    def busiest(self) -> list[Value | None]:
        """At most `MOST_NAMED` values, by their rows. Among equals, the earliest comes first."""
        return sorted(self.rows, key=self.rows.__getitem__, reverse=True)[:MOST_NAMED]


@dataclass(eq=False)
class Group:
    """Flagged rows of one class, in one period, that have a source or a target in common."""

    label: str
    grouped_by: str  # `source`, `target` or `class`; `row` if grouping is off
    rows: int = 0
    since: float = math.inf
    until: float = -math.inf
    highest_score: float = 0
    sources: Census[str] = field(default_factory=Census)
    targets: Census[str] = field(default_factory=Census)
    ports: Census[int] = field(default_factory=Census)
    # For each of the busiest targets, its row with the highest score.
    surest: dict[str | None, Row] = field(default_factory=dict)

    def add(self, chunk: Scored, members: Members) -> None:
        self.rows += sum(members.rows)
        self.since = min(self.since, members.since)
        self.until = max(self.until, members.until)
        self.highest_score = max(self.highest_score, max(members.scores))
        self.sources.add(members.sources, members.rows)
        self.targets.add(members.targets, members.rows)
        self.ports.add(members.ports, members.rows)
        named = dict.fromkeys(self.targets.busiest() or [None])
        for target, score, place in zip(members.targets, members.scores, members.places, strict=True):
            if target in named and (target not in self.surest or score > self.surest[target].score):
                self.surest[target] = Row(chunk, place, score)
        self.surest = {target: self.surest[target] for target in named if target in self.surest}

    def typical(self) -> Row:
        """The row that stands for the group: the surest of those to its busiest target."""
        return next(iter(self.surest.values()))
