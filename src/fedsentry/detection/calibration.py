"""`calibrate`: the alert threshold, set again on a site's own benign traffic.

The threshold is set by the few rows that score highest. Attacks among them would lift it above all other
attacks, so a threshold that would blind the model is refused.
"""

import math
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from fedsentry.detection.sample import Labelling, Sample
from fedsentry.detection.scoring import Scored
from fedsentry.errors import FedsentryError, listing
from fedsentry.features.grid import LEAST_ROWS
from fedsentry.report.blocks import percent, threshold_text
from fedsentry.runs.model_file import Card
from fedsentry.settings import Settings
from fedsentry.training.alarms import (
    EDGES,
    EVEN_ODDS,
    ScoreCounts,
    alerts_at,
    floor_under,
    lowest_within,
    rows_to_measure,
)

# The odds of an attack that a threshold may ask for. On real logs, thresholds beyond them lost most
# attacks of other networks, even where the model's own validation rows showed no loss.
_HIGHEST_ODDS = 99
# A model that was trained to a threshold near or beyond those may still have its odds multiplied by this.
_LEEWAY = 3
# Attacks that are twice the budget put the threshold at their median, so a limit of half would be a toss-up.
_LEAST_KEPT = 2 / 3


@dataclass(frozen=True)
class Calibration:
    """A card with a new threshold, and what its user should know, a sentence each."""

    card: Card
    notes: list[str]
    warnings: list[str]


def calibrate(card: Card, chunks: Iterable[Scored], false_alarms: float, labelling: Labelling) -> Calibration:
    """Find the threshold at which the share `false_alarms` of the benign rows raise an alert."""
    budget = Settings.checked({"false_alarms": false_alarms}).false_alarms
    sample = Sample(card, labelling)
    for chunk in chunks:
        sample.add(chunk)
    rows = int(sample.counts.sum())
    if rows < LEAST_ROWS:
        raise FedsentryError(_too_few(sample, rows))
    # The model's threshold may rest on far more traffic, so a few rows may raise it and never lower it.
    enough = rows >= rows_to_measure(budget)
    needed = lowest_within(sample.counts, budget)
    threshold = max(needed, floor_under(card.threshold) if enough else card.threshold)
    highest = _highest_sound(card)
    # No threshold keeps to the budget if too many rows have the very highest score.
    if threshold > highest or _share(sample.counts, threshold) > budget:
        raise FedsentryError(_refusal(card, sample, threshold, highest))
    notes = [
        f"It flags {percent(_share(sample.counts, threshold))} of {rows:,} benign rows, "
        f"and flagged {percent(_share(sample.counts, card.threshold))}.",
    ]
    warnings = [*(labelling.rules.unmatched() if labelling.rules else ()), *sample.left_out()]
    if not enough:
        warnings.append(
            f"{rows:,} benign rows cannot show that the budget is kept, so they may only raise the "
            f"threshold. Give at least {rows_to_measure(budget):,}."
        )
    elif threshold > needed:
        notes.append("The budget is not all spent: a lower threshold would flag much of any other traffic.")
    return Calibration(
        card.model_copy(update={"threshold": threshold, "false_alarms": budget}),
        notes=[*notes, *_effect(card, sample, threshold)],
        warnings=[*warnings, *_losses(card, sample, threshold)],
    )


def _share(counts: ScoreCounts, threshold: float) -> float:
    return float(alerts_at(counts, threshold) / counts.sum())


def _caught(tenths: tuple[float, ...], threshold: float) -> float:
    return float(np.mean(np.array(tenths) >= threshold))


def _too_few(sample: Sample, rows: int) -> str:
    problem = f"There are {rows} benign rows, which are too few to set a threshold."
    remedy = "Give at least some hundred. If they have a label of their own, name it with --benign."
    return " ".join([problem, *sample.left_out(), remedy])


def _highest_sound(card: Card) -> float:
    """The highest threshold that leaves the model able to alert."""
    odds = max(_HIGHEST_ODDS, _LEEWAY * card.threshold / max(1 - card.threshold, 1e-9))
    highest = odds / (1 + odds)
    catching = [score for score in card.attack_scores if score >= card.threshold]
    if catching:
        highest = min(highest, catching[-math.ceil(_LEAST_KEPT * len(catching))])
    return float(EDGES[EDGES.searchsorted(highest, "right") - 1])


def _refusal(card: Card, sample: Sample, threshold: float, highest: float) -> str:
    over = int(alerts_at(sample.counts, highest))
    rows = int(sample.counts.sum())
    parts = [
        f"{over:,} of these {rows:,} rows score as attacks do. To keep to the budget, the threshold would "
        f"have to go from {threshold_text(card.threshold)} to {threshold_text(threshold)} or more, "
        "where the model would miss much of what it now catches.",
        *sample.left_out(),
        *sample.suspects(highest),
        "If those are attacks, take their rows out, or label them with --label or --rules.",
    ]
    # Rounded up, so that giving it back is enough.
    least = math.ceil(1000 * over / rows + 1e-6) / 1000
    if least < 1:
        parts.append(f"If not, give --false-alarms {least:g}, or train on this network's traffic too.")
    return " ".join(parts)


def _effect(card: Card, sample: Sample, threshold: float) -> list[str]:
    notes = []
    if card.attack_scores:
        now = _caught(card.attack_scores, threshold)
        was = _caught(card.attack_scores, card.threshold)
        notes.append(f"It catches about {now:.0%} of the model's validation attacks, and caught {was:.0%}.")
    if sample.attacks.any():
        now = _share(sample.attacks, threshold)
        was = _share(sample.attacks, card.threshold)
        notes.append(f"It catches {percent(now)} of the rows labelled as attacks, and caught {percent(was)}.")
    return notes


def _losses(card: Card, sample: Sample, threshold: float) -> list[str]:
    """Warnings about a threshold that is not refused, and may still cost attacks."""
    missed = [name for name, tenths in card.class_scores.items() if _caught(tenths, threshold) < 0.5]
    if missed:
        warning = f"At the new threshold the alerts miss most of {listing(missed)}."
    elif threshold > max(card.threshold, EVEN_ODDS) and not card.attack_scores:
        warning = "The model does not record how its attacks score, so nothing shows what the rise will miss."
    else:
        return []
    suspects = sample.suspects(threshold) if threshold > card.threshold else []
    return [" ".join([warning, *suspects])]
