"""After the last round: the alert threshold, the baseline of explanations, and the columns that matter."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import reduce
from typing import Any

import numpy as np

from fedsentry.algorithms.parts import Vector
from fedsentry.runs.model_file import Card
from fedsentry.training.alarms import ScoreCounts, catches_at, rates_at, sides, tenths
from fedsentry.training.misses import Evidence
from fedsentry.training.protocol import Plan, Review, Sites

# Enough to speak for the rest, so that a thousand sites finish as fast as twenty.
_SITES_ASKED = 20


@dataclass(frozen=True)
class Finished:
    """A trained model with its final card, and what was found out about it."""

    card: Card
    model: Vector
    evidence: Evidence
    importance: dict[str, float] | None
    server_tests: bool  # otherwise the test rows are the sites'
    silent: tuple[str, ...]  # sites that were asked for their score counts and did not answer

    @property
    def alerting(self) -> dict[str, Any] | None:
        """For the summary: the threshold, and what it does to the held-out rows."""
        if not self.card.benign:
            return None
        return {
            "budget": self.card.false_alarms,
            "threshold": self.card.threshold,
            "validation": self._rates(self.evidence.validation),
            "test": self._rates(self.evidence.test),
        }

    def _rates(self, counts: ScoreCounts | None) -> dict[str, Any] | None:
        if counts is None:
            return None
        overall = rates_at(sides(counts, self.card), self.card.threshold)
        return overall | {"per_class": catches_at(counts, self.card)}


def finish(
    plan: Plan, sites: Sites, rows: dict[str, int], model: Vector, test: ScoreCounts | None
) -> Finished:
    """`rows` holds the sites whose word counts. `test` is from the server's own test rows."""
    answers = sites.review(model) if plan.card.benign else {}
    reviews = [answers[name] for name in rows if name in answers]
    evidence = Evidence(
        validation=_summed([review.validation for review in reviews]),
        test=_summed([review.test for review in reviews]) if test is None else test,
        earlier_threshold=plan.card.threshold if plan.settings.start_from else None,
    )
    card = _final_card(plan, evidence, reviews)
    largest = sorted(rows, key=lambda name: -rows[name])[:_SITES_ASKED]
    # A pixel's importance is of no use, and costs far more than a column's.
    effects = sites.explain(largest, model, card.baseline) if card.encoder.encoding != "raw" else {}
    silent = tuple(name for name in rows if name not in answers) if card.benign else ()
    return Finished(card, model, evidence, _importance(card, effects, rows), test is not None, silent)


def _final_card(plan: Plan, evidence: Evidence, reviews: Sequence[Review]) -> Card:
    card = plan.card
    update: dict[str, Any] = {}
    threshold = evidence.threshold(card, plan.settings.false_alarms)
    if threshold is not None:
        update["threshold"] = threshold
        update["false_alarms"] = plan.settings.false_alarms
    if evidence.validation is not None:
        by_class = dict(zip(card.classes, map(tenths, evidence.validation), strict=True))
        update["attack_scores"] = tenths(sides(evidence.validation, card)[1])
        update["class_scores"] = {
            name: scores for name, scores in by_class.items() if scores and name not in card.benign
        }
    typical = [review.benign_mean for review in reviews if review.benign_mean is not None]
    if typical:
        update["baseline"] = tuple(np.mean(typical, axis=0, dtype=float).round(5).tolist())
    return card.model_copy(update=update)


def _summed(counts: list[ScoreCounts | None]) -> ScoreCounts | None:
    given = [each for each in counts if each is not None]
    return reduce(np.add, given) if given else None


def _importance(card: Card, effects: dict[str, Vector], rows: dict[str, int]) -> dict[str, float] | None:
    """Each column's share of the attributions' size, the largest first."""
    total = np.nan_to_num(np.sum([rows[name] * effects[name] for name in rows if name in effects], axis=0))
    if not total.any():
        return None
    shares = zip(card.encoder.columns, (total / total.sum()).tolist(), strict=True)
    return dict(sorted(shares, key=lambda item: -item[1]))
