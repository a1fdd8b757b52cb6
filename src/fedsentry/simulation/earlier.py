"""A model that went on from an earlier one, against that one on the same held-out rows."""

from pathlib import Path
from typing import Any

import numpy as np
from msgspec.structs import asdict
from numpy.typing import NDArray

from fedsentry.algorithms.parts import Vector
from fedsentry.errors import listing
from fedsentry.report.records import Change
from fedsentry.runs.folder import RunFolder
from fedsentry.runs.model_file import Card, load_model
from fedsentry.simulation.federation import Federation
from fedsentry.training.alarms import rows_to_measure
from fedsentry.training.continuing import forgetting, places_in
from fedsentry.training.coverage import cannot_alert
from fedsentry.training.examples import Examples, Piece
from fedsentry.training.finishing import Finished
from fedsentry.training.holding import in_parts, log_probabilities
from fedsentry.training.kernel import kernel_for
from fedsentry.training.outcome import with_warnings

# The shares of a class's rows by which a model must fall behind to be called worse. Which attack a row is
# taken for varies more between two equally good models than whether it alerts.
_ALERTS_MARGIN = 0.01
_NAMING_MARGIN = 0.05


def against_earlier(
    federation: Federation, shared: Finished | None, summary: dict[str, Any]
) -> dict[str, Any]:
    """What the summary gains: the two models side by side, each at its own threshold, and warnings."""
    if shared is None:
        unknown = "Each site trained alone, so nothing shows whether its model is worse than the earlier one."
        return with_warnings(summary, [unknown])
    settings = federation.plan.settings
    earlier, weights = load_model(Path(settings.start_from))
    model = kernel_for(earlier.model, earlier.shape).layout.join(weights)
    held_out = _held_out(federation)
    before = _verdicts(earlier, model, shared.card, held_out, settings.threads)
    after = _verdicts(shared.card, shared.model, shared.card, held_out, settings.threads)
    changes = {
        name: Change(rows, alerted_earlier, alerted, named_earlier, named)
        for name, (rows, alerted_earlier, named_earlier), (_, alerted, named) in zip(
            shared.card.classes, before.tolist(), after.tolist(), strict=True
        )
        if rows
    }
    grave = [*_worse(changes, shared.card, settings.false_alarms), *forgetting(federation.plan, changes)]
    # What was said of the new data by itself gives way to what is known of the model.
    outdated = forgetting(federation.plan)
    if shared.card.benign:
        outdated += cannot_alert(federation.classes.names, federation.classes.benign)
    rest = [each for each in summary["warnings"] if each not in outdated]
    doubts = [*_too_few(changes, shared.card, settings.false_alarms), *_other_traffic(federation)]
    per_class = {name: asdict(change) for name, change in changes.items()}
    return {
        "earlier": {"threshold": earlier.threshold, "per_class": per_class},
        **with_warnings(summary | {"warnings": doubts}, grave, rest),
    }


def _held_out(federation: Federation) -> list[Examples]:
    """The rows of the run's own test scores. Private sites score none."""
    if len(federation.test):
        return [federation.test_examples]
    if federation.plan.settings.epsilon:
        return []
    return [site.holdings[2].examples(federation.plan.card) for site in federation.sites]


def _verdicts(
    card: Card, model: Vector, labelled_by: Card, held_out: list[Examples], threads: int
) -> NDArray[np.int64]:
    """For each class of `labelled_by`: its rows, those that alert, and those that are named rightly."""
    places = np.array(places_in(labelled_by, card))

    def count(part: Piece) -> NDArray[np.int64]:
        examples, rows = part
        labels = examples.labels[rows]
        probabilities = np.exp(log_probabilities(card, model, [part]))
        alerted = (card.attack_score(probabilities) >= card.threshold) & bool(card.benign)
        named = places[probabilities.argmax(axis=1)] == labels
        groups = labels, labels[alerted], labels[named]
        return np.stack([np.bincount(each, minlength=len(labelled_by.classes)) for each in groups], axis=1)

    total = np.zeros((len(labelled_by.classes), 3), np.int64)
    for examples in held_out:
        total += sum(in_parts(count, examples.whole, threads))
    return total


def _worse(changes: dict[str, Change], card: Card, budget: float) -> list[str]:
    findings = []
    for name, each in changes.items():
        was = each.alerted_earlier / each.rows
        now = each.alerted / each.rows
        if name in card.benign:
            if now > max(was, budget) + _ALERTS_MARGIN:
                findings.append(f"false alarms on {name} rose from {was:.1%} to {now:.1%}")
        elif now < was - _ALERTS_MARGIN:
            findings.append(f"{name} caught fell from {was:.1%} to {now:.1%}")
        elif each.named < each.named_earlier - _NAMING_MARGIN * each.rows:
            findings.append(
                f"{name} named rightly fell from {each.named_earlier / each.rows:.1%} "
                f"to {each.named / each.rows:.1%}"
            )
    if not findings:
        return []
    return [
        f"The new model is worse than the earlier one on the same test rows: {listing(findings)}. "
        "Keep the earlier one, or train again with more rows of these classes."
    ]


def _too_few(changes: dict[str, Change], card: Card, budget: float) -> list[str]:
    benign = sum(each.rows for name, each in changes.items() if name in card.benign)
    if not card.benign or benign >= rows_to_measure(budget):
        return []
    return [
        f"{benign:,} benign test rows are too few to show whether the new model raises more false alarms "
        f"than the earlier one. That takes {rows_to_measure(budget):,}."
    ]


def _other_traffic(federation: Federation) -> list[str]:
    """A model can forget a network although every class has rows, and only that network's rows can tell."""
    path = Path(federation.plan.settings.start_from)
    folder = RunFolder(path if path.is_dir() else path.parent)
    if folder.started and folder.facts().get("fingerprint") == federation.table.fingerprint():
        return []
    return [
        "Only this run's test rows compare the new model with the earlier one. Unless they include traffic "
        "from where that one learnt, nothing shows how the new one does there."
    ]
