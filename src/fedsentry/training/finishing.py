"""After the last round: the alert threshold, the baseline of explanations, and the columns that matter."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from fedsentry.algorithms.parts import Vector
from fedsentry.runs.model_file import Card
from fedsentry.settings import Settings
from fedsentry.training.alarms import ScoreCounts, rates_at, threshold_for
from fedsentry.training.protocol import Plan, Sites

# Enough to speak for the rest, so that a thousand sites finish as fast as twenty.
_SITES_ASKED = 20
_WELL_OVER = 0.04


@dataclass(frozen=True)
class Finished:
    card: Card
    model: Vector
    findings: dict[str, Any]  # for the summary


def finish(
    plan: Plan, sites: Sites, rows: dict[str, int], model: Vector, test: ScoreCounts | None
) -> Finished:
    """`rows` holds the sites whose word counts. `test` is from the server's own test rows."""
    card, budget, alerting = plan.card, plan.settings.false_alarms, None
    largest = sorted(rows, key=lambda name: -rows[name])[:_SITES_ASKED]
    if card.benign:
        answers = sites.review(model)
        reviews = [answers[name] for name in rows if name in answers]
        validation = _summed([review.validation for review in reviews])
        test = _summed([review.test for review in reviews]) if test is None else test
        if validation is not None and (threshold := threshold_for(validation, budget)):
            card = card.model_copy(update={"threshold": threshold, "false_alarms": budget})
        if typical := [review.benign_mean for review in reviews if review.benign_mean is not None]:
            card = card.model_copy(
                update={"baseline": tuple(np.mean(typical, axis=0, dtype=float).round(5).tolist())}
            )
        alerting = {"budget": card.false_alarms, "threshold": card.threshold} | {
            name: None if counts is None else rates_at(counts, card.threshold)
            for name, counts in (("validation", validation), ("test", test))
        }
    # A pixel's importance is of no use, and costs far more than a column's.
    effects = sites.explain(largest, model, card.baseline) if card.encoder.encoding != "raw" else {}
    return Finished(card, model, {"alerting": alerting, "importance": _importance(card, effects, rows)})


def over_budget(finished: Finished, settings: Settings) -> list[str]:
    test = (finished.findings["alerting"] or {}).get("test") or {}
    if (rate := test.get("false_alarm_rate") or 0) <= settings.false_alarms + _WELL_OVER:
        return []
    return [
        f"{rate:.0%} of the benign test rows would raise an alert. "
        "Before you deploy the model, `fedsentry calibrate` it."
    ]


def _summed(counts: list[ScoreCounts | None]) -> ScoreCounts | None:
    given = [each for each in counts if each is not None]
    return np.sum(given, axis=0) if given else None


def _importance(card: Card, effects: dict[str, Vector], rows: dict[str, int]) -> dict[str, float] | None:
    """Each column's share of the attributions' size, the largest first."""
    total = np.nan_to_num(np.sum([rows[name] * effects[name] for name in rows if name in effects], axis=0))
    if not total.any():
        return None
    shares = zip(card.encoder.columns, (total / total.sum()).tolist(), strict=True)
    return dict(sorted(shares, key=lambda item: -item[1]))
