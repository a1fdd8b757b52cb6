"""A run's rounds, with what each site did in them as arrays of sites × rounds."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

import numpy as np
from numpy.typing import NDArray

from fedsentry.report.records import Round, SiteRound, event_of
from fedsentry.report.tail import Tail

Numbers = NDArray[np.float64]  # NaN where nothing is known

# What became of a site's update in a round. `flagged` is an update that stood out and was used.
OUTCOMES = ("accepted", "flagged", "rejected", "late", "absent", "resting")
USAGE = ("seconds", "cpu_seconds", "memory_bytes", "bytes_sent", "bytes_received")
FIELDS = ("outcome", "flagged", "loss_z", "distance_z", "kurtosis", "f1", *USAGE)
_CODES = {name: n for n, name in enumerate(OUTCOMES)}
_NO_USAGE = (None,) * len(USAGE)


@dataclass(frozen=True)
class History:
    rounds: list[Round]  # without their `sites`, which are in `values`
    sites: list[str]
    values: Numbers  # FIELDS × sites × rounds
    rejections: dict[str, str]  # each site's latest
    damaged_lines: int

    def __getitem__(self, field: str) -> Numbers:
        found: Numbers = self.values[FIELDS.index(field)]
        return found

    @property
    def numbers(self) -> list[int]:
        return [each.round for each in self.rounds]

    def had(self, *outcomes: str) -> NDArray[np.bool_]:
        return np.isin(self["outcome"], [_CODES[each] for each in outcomes])

    def score(self, name: str, part: str = "test") -> Numbers:
        return numbers_of(getattr(getattr(each, part), name, None) for each in self.rounds)

    def only(self, sites: Sequence[str]) -> Self:
        places = {name: n for n, name in enumerate(self.sites)}
        return replace(self, sites=list(sites), values=self.values[:, [places[name] for name in sites]])


class HistoryReader:
    """Reads each line of the events once, however often it is asked."""

    def __init__(self, run: Path) -> None:
        self._start(run / "events.jsonl")

    def read(self, expected: Iterable[str] = ()) -> History:
        """`expected` are sites to include although no round may have named them yet."""
        if self._tail.replaced:
            self._start(self._tail.path)
        for line in self._tail.lines():
            # A real run logs a phase whenever a site answers, each with every site's name.
            if line.startswith(b'{"event":"phase"'):
                continue
            try:
                event = event_of(line)
            except ValueError:
                self._damaged += 1
                continue
            if isinstance(event, Round):
                self._add(event)
        sites = list(dict.fromkeys([*self._places, *expected]))
        values = np.full((len(FIELDS), len(sites), len(self._rounds)), np.nan)
        for n, (places, table) in enumerate(self._tables):
            values[:, places, n] = table.T
        return History(list(self._rounds), sites, values, dict(self._rejections), self._damaged)

    def _start(self, path: Path) -> None:
        self._tail, self._damaged = Tail(path), 0
        self._rounds: list[Round] = []
        self._places: dict[str, int] = {}
        self._tables: list[tuple[NDArray[np.intp], Numbers]] = []
        self._rejections: dict[str, str] = {}

    def _add(self, event: Round) -> None:
        places = np.array([self._places.setdefault(name, len(self._places)) for name in event.sites], np.intp)
        table = np.array([_row(site) for site in event.sites.values()], float).reshape(-1, len(FIELDS))
        self._tables.append((places, table))
        self._rejections |= {name: site.rejected for name, site in event.sites.items() if site.rejected}
        event.sites = {}
        self._rounds.append(event)


def _row(site: SiteRound) -> tuple[float | None, ...]:
    outcome = _CODES.get("flagged" if site.flagged and site.status == "accepted" else site.status)
    f1 = site.test.weighted_f1 if site.test else None
    judged = outcome, site.flagged, site.loss_z, site.distance_z, site.kurtosis, f1
    if not site.resources:
        return judged + _NO_USAGE
    seconds = cpu = memory = sent = received = 0.0
    for phase in site.resources.values():
        seconds += phase.seconds or 0
        cpu += phase.cpu_seconds or 0
        memory = max(memory, phase.memory_bytes or 0)
        sent += phase.bytes_sent or 0
        received += phase.bytes_received or 0
    return (*judged, seconds, cpu, memory, sent, received)


def numbers_of(values: Iterable[float | None]) -> Numbers:
    return np.array(list(values), float)


def known(values: Numbers) -> Numbers:
    return values[~np.isnan(values)]


def latest(values: Numbers) -> float | None:
    return float(given[-1]) if len(given := known(values)) else None
