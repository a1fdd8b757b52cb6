"""Warnings about a finished model whose alerts do not do their job."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from fedsentry.errors import listing
from fedsentry.report.blocks import percent, threshold_text
from fedsentry.runs.model_file import Card
from fedsentry.training.alarms import ScoreCounts, alerts_at, rates_at, sides, threshold_after, threshold_for

_BUDGETS = (0.0001, 0.0002, 0.0005, 0.001, 0.002, 0.005, 0.01, 0.02, 0.05, 0.1, 0.15, 0.2, 0.3)
# Two standard errors above half for thirty rows, so that other rows are mostly caught too.
_CLEARLY_MOST = 2 / 3
_WELL_OVER = 0.04
_MOST_NAMED = 6


@dataclass(frozen=True)
class Evidence:
    """The held-out rows of a run, by class and score."""

    validation: ScoreCounts | None
    test: ScoreCounts | None
    earlier_threshold: float | None = None  # of the model that the run went on from

    def threshold(self, card: Card, budget: float) -> float | None:
        """The threshold that the validation rows set for this budget, if they can."""
        if self.validation is None:
            return None
        if self.earlier_threshold is None:
            return threshold_for(sides(self.validation, card), budget)
        return threshold_after(self.earlier_threshold, sides(self.validation, card), budget)


def missed_attacks(card: Card, evidence: Evidence) -> list[str]:
    """A warning if the alerts miss most rows of some attack, with the budget that would catch them."""
    for part, counts in (("test", evidence.test), ("validation", evidence.validation)):
        if counts is not None and sides(counts, card)[1].any():
            missed = _mostly_missed(counts, card.threshold) & ~np.array(card.is_benign)
            if not missed.any():
                return []
            return [
                f"{_what_is_missed(card, counts, missed, part)} {_remedy(card, evidence, counts, missed)}"
            ]
    return []


def over_budget(card: Card, evidence: Evidence, budget: float) -> list[str]:
    """A warning if far more of the benign test rows alert than the budget allows."""
    if evidence.test is None:
        return []
    rate = rates_at(sides(evidence.test, card), card.threshold)["false_alarm_rate"] or 0
    if rate <= budget + _WELL_OVER:
        return []
    return [
        f"{rate:.0%} of the benign test rows would raise an alert. "
        "Before you deploy the model, `fedsentry calibrate` it."
    ]


def _mostly_missed(counts: ScoreCounts, threshold: float) -> NDArray[np.bool_]:
    missed: NDArray[np.bool_] = 2 * alerts_at(counts, threshold) < counts.sum(axis=1)
    return missed


def _what_is_missed(card: Card, counts: ScoreCounts, missed: NDArray[np.bool_], part: str) -> str:
    rows = counts.sum(axis=1)
    lost = rows - alerts_at(counts, card.threshold)
    worst_first = sorted(np.flatnonzero(missed), key=lambda n: (-lost[n] / rows[n], -rows[n]))
    each = listing((f"{card.classes[n]} ({lost[n]:,} of {rows[n]:,})" for n in worst_first), _MOST_NAMED)
    overall = rates_at(sides(counts, card), card.threshold)
    where = f"at the threshold {threshold_text(card.threshold)}"
    if overall["missed"] > overall["caught"]:
        return (
            f"The alerts miss most attacks: they catch {percent(overall['recall'])} "
            f"of the attack {part} rows {where}, and miss {each}."
        )
    return f"The alerts miss most {part} rows of {each}, {where}."


def _remedy(card: Card, evidence: Evidence, counts: ScoreCounts, missed: NDArray[np.bool_]) -> str:
    """The budget is chosen on validation rows. What it would do is told on `counts`, like the miss."""
    choice = _better_budget(card, evidence, missed)
    if choice is None:
        return (
            "No validation rows show a false-alarm budget that would catch them. "
            "Train for more rounds, or on more rows like these."
        )
    budget, threshold = choice
    caught = alerts_at(counts[missed], threshold).sum() / counts[missed].sum()
    false = rates_at(sides(counts, card), threshold)["false_alarm_rate"]
    cost = "" if false is None else f", with {percent(false)} false alarms"
    left = [card.classes[n] for n in np.flatnonzero(missed & _mostly_missed(counts, threshold))]
    still = f" It would still miss most of {listing(left, _MOST_NAMED)}." if left else ""
    return f"A budget of --false-alarms {budget:g} would catch {percent(caught)} of those{cost}.{still}"


def _better_budget(card: Card, evidence: Evidence, missed: NDArray[np.bool_]) -> tuple[float, float] | None:
    """The smallest budget that catches the missed classes, and its threshold.

    If they need different ones, it is that at which the share of them caught most exceeds the false alarms.
    """
    if evidence.validation is None:
        return None
    wanted = evidence.validation[missed & evidence.validation.any(axis=1)]
    benign = sides(evidence.validation, card)[0]
    merits = {}
    for budget in _BUDGETS:
        threshold = evidence.threshold(card, budget)
        if threshold is None or threshold >= card.threshold:
            continue
        caught = alerts_at(wanted, threshold) >= _CLEARLY_MOST * wanted.sum(axis=1)
        if caught.any():
            merits[budget, threshold] = float(caught.mean() - alerts_at(benign, threshold) / benign.sum())
    return max(merits, key=merits.__getitem__, default=None)
