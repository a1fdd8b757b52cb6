"""Flagged rows to few alerts: the first of a group at once, and one for the whole when the period ends."""

import math
import time
from collections import Counter, defaultdict
from collections.abc import Iterator

import numpy as np
import polars as pl
from numpy.typing import NDArray

from fedsentry.detection.endpoints import PORTLESS, endpoints_of
from fedsentry.detection.eve import Alert, Draft, alerts_for
from fedsentry.detection.groups import Group, Members, Row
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


def require_benign(card: Card) -> None:
    """Refuse a model that has no score to alert on."""
    if not card.benign:
        raise FedsentryError(
            "The model knows no benign class, so it cannot raise alerts. "
            "Train with --benign, or ask for --format csv --all."
        )


class _Period:
    """Five minutes from a flagged row, and the groups that opened in them."""

    def __init__(self, start: int) -> None:
        self.ends = start + PERIOD_SECONDS * SECOND
        self.ends_by_wall_clock = time.monotonic() + PERIOD_SECONDS
        self.groups: dict[Key, Group] = {}
        self._of_class: Counter[str] = Counter()
        self._at_target: Counter[tuple[str, str | None]] = Counter()
        # Moments are told by the number of groups that had opened.
        self._opened_at: dict[Key, int] = {}
        self._crowded_at: dict[tuple[str, str | None], int] = {}

    def group_for(self, label: str, source: str | None, target: str | None) -> Group:
        """Once given, the answer stays, so a pair's rows share a group however they are chunked."""
        key: Key = (label, "source", source)
        crowded_at = self._crowded_at.get((label, target), math.inf)
        if source is None or self._opened_at.get(key, len(self.groups)) > crowded_at:
            key = (label, "class", None) if target is None else (label, "target", target)
        if key not in self.groups and self._of_class[label] >= MOST_GROUPS:
            key = (label, "class", None)
        if key not in self.groups:
            self._open(key, target)
        return self.groups[key]

    def _open(self, key: Key, target: str | None) -> None:
        label, grouped_by, _ = key
        now = self._opened_at[key] = len(self.groups)
        self.groups[key] = Group(label, grouped_by)
        self._of_class[label] += 1
        self._at_target[label, target] += 1
        if self._at_target[label, target] == MANY_SOURCES:
            self._crowded_at[label, target] = now

    def summaries(self) -> list[Draft]:
        return [Draft(group.typical(), group, True) for group in self.groups.values() if group.rows > 1]


class Alerts:
    """The alerts of one input. Their counts add up to its flagged rows."""

    def __init__(self, grouped: bool) -> None:
        self.grouped = grouped
        self._clock = Clock()
        self._period: _Period | None = None

    def add(self, chunk: Scored) -> Iterator[Alert]:
        """The alerts that are due once the rows of `chunk` are known."""
        if not len(chunk):
            return iter(())
        rows = np.flatnonzero(chunk.flagged)
        return alerts_for(self._grouped(chunk, rows) if self.grouped else _each_alone(chunk, rows))

    def overdue(self) -> Iterator[Alert]:
        """The summaries, if the period has ended while the input was silent."""
        if self._period and time.monotonic() >= self._period.ends_by_wall_clock:
            return self.flush()
        return iter(())

    def flush(self) -> Iterator[Alert]:
        """The summaries of the period so far, which ends here."""
        drafts = self._period.summaries() if self._period else []
        self._period = None
        return alerts_for(drafts)

    def _grouped(self, chunk: Scored, rows: Rows) -> list[Draft]:
        clock = self._clock.advance((chunk.times * SECOND).astype(np.int64))
        periods, period_of_row = self._periods(clock[rows])
        firsts = defaultdict(list)
        for period, group, members in _members(_flagged(chunk, rows, period_of_row), periods):
            if not group.rows:
                first = Row(chunk, members.first_place, float(chunk.scores[members.first_place]))
                firsts[period].append(Draft(first, group, False))
            group.add(chunk, members)
        self._period = periods[-1] if periods and periods[-1].ends > clock[-1] else None
        drafts = []
        for period in periods:
            drafts += firsts[period]
            if period is not self._period:
                drafts += period.summaries()
        if self._period:
            _let_go_of(chunk, self._period)
        return drafts

    def _periods(self, clock: NDArray[np.int64]) -> tuple[list[_Period], Rows]:
        """The open period and those that rows at these times open, and each row's place among them."""
        periods = [self._period] if self._period else []
        places = np.zeros(len(clock), np.intp)
        start = clock.searchsorted(periods[0].ends) if periods else 0
        while start < len(clock):
            periods.append(_Period(int(clock[start])))
            stop = clock.searchsorted(periods[-1].ends)
            places[start:stop] = len(periods) - 1
            start = stop
        return periods, places


def _each_alone(chunk: Scored, rows: Rows) -> list[Draft]:
    groups = {label: Group(label, grouped_by="row") for label in chunk.card.classes}
    found = zip(rows.tolist(), chunk.scores[rows].tolist(), chunk.attacks(rows), strict=True)
    return [Draft(Row(chunk, place, score), groups[label], False) for place, score, label in found]


def _flagged(chunk: Scored, rows: Rows, period_of_row: Rows) -> pl.DataFrame:
    ends = endpoints_of(keyed(chunk.frame), rows)
    return ends.select(
        source="id.orig_h",
        target="id.resp_h",
        port=pl.when(pl.col("proto").is_in(PORTLESS)).then(None).otherwise("id.resp_p"),
        period=pl.Series(period_of_row),
        label=chunk.attacks(rows),
        place=pl.Series(rows),
        score=pl.Series(chunk.scores[rows]),
        time=pl.Series(chunk.times[rows]),
    )


def _members(flagged: pl.DataFrame, periods: list[_Period]) -> Iterator[tuple[_Period, Group, Members]]:
    """Each group that the rows fall into, in the order of their first rows."""
    pair = ("period", "label", "source", "target")
    entries = flagged.group_by(*pair, "port", maintain_order=True).agg(
        first_place=pl.first("place"),
        since=pl.min("time"),
        until=pl.max("time"),
        rows=pl.len(),
        score=pl.max("score"),
        place=pl.col("place").get(pl.col("score").arg_max()),
    )
    groups: dict[Group, int] = {}
    numbers = [
        groups.setdefault(periods[period].group_for(label, source, target), len(groups))
        for period, label, source, target in zip(*(entries[name].to_list() for name in pair), strict=True)
    ]
    gathered = entries.group_by(pl.Series("group", numbers, pl.Int64), maintain_order=True).agg(
        pl.first("period", "first_place"),
        pl.min("since"),
        pl.max("until"),
        pl.col("source", "target", "port", "rows", "score", "place"),
    )
    for group, (period, *members) in zip(groups, gathered.drop("group").iter_rows(), strict=True):
        yield periods[period], group, Members(*members)


def _let_go_of(chunk: Scored, period: _Period) -> None:
    """Copy out the few rows that the open groups keep, so that they do not hold the whole chunk."""
    kept = [
        (group, target, row)
        for group in period.groups.values()
        for target, row in group.surest.items()
        if row.chunk is chunk
    ]
    if not kept:
        return
    part = chunk.only(np.array([row.place for _, _, row in kept]))
    for place, (group, target, row) in enumerate(kept):
        group.surest[target] = Row(part, place, row.score)
