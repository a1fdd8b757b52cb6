"""One run, as it stands at one moment."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from statistics import NormalDist

import numpy as np

from fedsentry.report.history import History, HistoryReader
from fedsentry.report.records import Card, Data, Facts, Privacy, Scores, SiteFacts, Summary, record_of
from fedsentry.report.status import Status, status_of
from fedsentry.runs.folder import RunFolder

# As in the summary's n0 and warnings, which a run in progress does not have yet.
LEAST_SITES, SUSPECT = 5, 0.5


@dataclass(frozen=True)
class Run:
    name: str
    status: Status
    history: History
    card: Card
    data: Data
    summary: Summary  # empty until the run ends
    sites: dict[str, SiteFacts]
    test: Scores | None
    warnings: list[str]
    n0: dict[str, float]  # of the sites that were judged

    @property
    def privacy(self) -> Privacy | None:
        return self.summary.privacy or (self.history.rounds[-1].privacy if self.history.rounds else None)

    @property
    def server_tests(self) -> bool:
        """Otherwise the test scores are the sum of the sites'."""
        return self.data.test_rows > 0

    @property
    def band(self) -> float:
        """The deviations above the centre at which a site is flagged."""
        return NormalDist().inv_cdf(1 - self.status.settings.get("significance", 0.05) / 2)

    @cached_property
    def suspects(self) -> list[str]:
        """The most flagged first."""
        return sorted((name for name, n0 in self.n0.items() if n0 > SUSPECT), key=lambda name: -self.n0[name])


def read_run(path: Path, name: str = "", reader: HistoryReader | None = None) -> Run:
    """Pass the same `reader` each time to follow a run."""
    status, facts = status_of(path), Facts()
    if (path / "run.json").is_file():
        facts = record_of(RunFolder(path).facts(), Facts, path / "run.json")
    summary, data, phase = (
        status.summary or Summary(),
        facts.data or Data(left_out=facts.left_out),
        status.phase,
    )
    sites = facts.sites | summary.sites
    announced = [*(phase.connected or ()), *phase.waiting_for] if phase and not status.summary else []
    history = (reader or HistoryReader(path)).read([*sites, *announced])
    warnings = list(summary.warnings if status.summary else data.warnings)
    if history.damaged_lines:
        warnings.append(f"Damaged lines of events.jsonl were skipped: {history.damaged_lines:,}.")
    return Run(
        name=name or path.resolve().name,
        status=status,
        history=history,
        card=facts.card or Card(),
        data=data,
        summary=summary,
        sites={name: sites.get(name) or SiteFacts() for name in history.sites},
        test=summary.test or (history.rounds[-1].test if history.rounds else None),
        warnings=warnings,
        n0=_n0(history),
    )


def _n0(history: History) -> dict[str, float]:
    flags = history["flagged"]
    flags = flags[:, (~np.isnan(flags)).sum(axis=0) >= LEAST_SITES]
    counts = zip(history.sites, np.nansum(flags, axis=1), (~np.isnan(flags)).sum(axis=1), strict=True)
    return {name: float(flagged / judged) for name, flagged, judged in counts if judged}
