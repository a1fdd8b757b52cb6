"""Flagged rows to few alerts: the first of a group at once, and a count of the rest when the period ends."""

import time
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field

import numpy as np
import polars as pl
from numpy.typing import NDArray

from fedsentry.detection.endpoints import addresses_of, times_of
from fedsentry.detection.eve import Alert, alerts_for, recount
from fedsentry.detection.scoring import Scored
from fedsentry.errors import FedsentryError
from fedsentry.flows.clock import SECOND, Clock
from fedsentry.runs.model_file import Card
from fedsentry.traffic.cells import Rows
from fedsentry.traffic.part import keyed

PERIOD_SECONDS = 300
# Further sources of one class at one target share a group, as in a flood from spoofed addresses.
MANY_SOURCES = 3
# Further groups of one class share one, so that neither the memory nor the SIEM can be flooded.
MOST_GROUPS = 100

Key = tuple[str, str, str | None]  # the class, what the rows have in common, and its address


@dataclass
class _Group:
    first: Alert = field(default_factory=dict)
    further: int = -1
    latest: float = 0.0


def require_benign(card: Card) -> None:
    if not card.benign:
        raise FedsentryError(
            "The model knows no benign class, so it cannot raise alerts. "
            "Train with --benign, or ask for --format csv --all."
        )


class Alerts:
    """The alerts of one input. Their counts add up to its flagged rows."""

    def __init__(self, grouped: bool) -> None:
        self.grouped, self._clock = grouped, Clock()
        self._groups: dict[Key, _Group] = {}
        self._opened: Counter[tuple[str, str | None] | str] = Counter()  # by class, and by class and target
        self._ends, self._ends_by_wall_clock = 0, 0.0

    def add(self, chunk: Scored) -> Iterator[Alert]:
        if not len(chunk):
            return
        frame, rows = keyed(chunk.frame), np.flatnonzero(chunk.flagged)
        times = times_of(frame)
        if not self.grouped:
            yield from alerts_for(chunk, rows, times, ["row"] * len(rows))
            return
        clock = self._clock.advance((times * SECOND).astype(np.int64))
        while len(rows):
            if clock[rows[0]] >= self._ends:
                yield from self.flush()
            if not self._groups:
                self._ends = clock[rows[0]] + PERIOD_SECONDS * SECOND
                self._ends_by_wall_clock = time.monotonic() + PERIOD_SECONDS
            within = clock[rows].searchsorted(self._ends)
            yield from self._count(chunk, frame, rows[:within], times)
            rows = rows[within:]
        if clock[-1] >= self._ends:
            yield from self.flush()

    def overdue(self) -> Iterator[Alert]:
        """The counts, if the period has ended while the input was silent."""
        if time.monotonic() >= self._ends_by_wall_clock:
            yield from self.flush()

    def flush(self) -> Iterator[Alert]:
        groups, self._groups = self._groups, {}
        self._opened.clear()
        return (recount(each.first, each.further, each.latest) for each in groups.values() if each.further)

    def _count(
        self, chunk: Scored, frame: pl.DataFrame, rows: Rows, times: NDArray[np.float64]
    ) -> list[Alert]:
        flagged = pl.DataFrame({"class": chunk.attacks(rows), "row": rows, "time": times[rows]})
        pairs = (
            flagged.with_columns(**addresses_of(frame, rows))
            .group_by("class", "source", "target", maintain_order=True)
            .agg(pl.first("row"), pl.len(), pl.max("time"))
        )
        new: dict[Key, int] = {}
        for name, source, target, row, count, latest in pairs.iter_rows():
            key = self._key(name, source, target)
            if key not in self._groups:
                self._groups[key], new[key] = _Group(), row
                self._opened.update((name, (name, target)))
            group = self._groups[key]
            group.further, group.latest = group.further + count, max(group.latest, latest)
        firsts = list(
            alerts_for(chunk, np.array(list(new.values()), np.intp), times, [by for _, by, _ in new])
        )
        for key, alert in zip(new, firsts, strict=True):
            self._groups[key].first = alert
        return firsts

    def _key(self, name: str, source: str | None, target: str | None) -> Key:
        key: Key = (name, "source", source)
        if key in self._groups:
            return key
        if source is None or self._opened[name, target] >= MANY_SOURCES:
            key = (name, "class", None) if target is None else (name, "target", target)
        return key if key in self._groups or self._opened[name] < MOST_GROUPS else (name, "class", None)
