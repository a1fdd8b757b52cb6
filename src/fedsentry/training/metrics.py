"""Scores from confusion matrices, which is all that a site need send.

They follow scikit-learn's definitions.
"""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from fedsentry.runs.model_file import Card

Scores = dict[str, Any]


@dataclass(frozen=True)
class Tally:
    confusion: NDArray[np.int64]  # true class by predicted class
    loss: float  # summed over the rows

    @classmethod
    def each(
        cls, logs: NDArray[np.float32], labels: NDArray[np.int32], sizes: Sequence[int]
    ) -> list[Self | None]:
        """One for each run of so many rows, or None for an empty one."""
        (rows, classes), run = logs.shape, np.arange(len(sizes)).repeat(sizes)
        cells = (run * classes + labels) * classes + logs.argmax(axis=1)
        counts = np.bincount(cells, minlength=len(sizes) * classes**2).reshape(-1, classes, classes)
        losses = np.bincount(run, -logs[np.arange(rows), labels], len(sizes)).tolist()
        return [cls(counts[n], losses[n]) if size else None for n, size in enumerate(sizes)]

    @classmethod
    def from_brief(cls, scores: Scores, classes: int) -> Self:
        confusion = np.zeros((classes, classes), np.int64)
        for true, predicted, count in scores["cells"]:
            confusion[true, predicted] = count
        return cls(confusion, math.nan if scores["loss"] is None else scores["loss"] * scores["rows"])


def total(tallies: Iterable[Tally | None]) -> Tally | None:
    given = [tally for tally in tallies if tally]
    return (
        Tally(np.sum([each.confusion for each in given], axis=0), sum(each.loss for each in given))
        if given
        else None
    )


def full_scores(tally: Tally | None, card: Card) -> Scores | None:
    return None if tally is None else all_full_scores([tally], card)[0]


def all_full_scores(tallies: Sequence[Tally], card: Card) -> list[Scores]:
    scores = _overall(tallies, card) if tallies else []
    for each, tally in zip(scores, tallies, strict=True):
        by_class = zip(
            card.classes, *(values.tolist() for values in _per_class(tally.confusion)), strict=True
        )
        each["per_class"] = {
            name: {"precision": p, "recall": r, "f1": f1, "rows": rows} for name, p, r, f1, rows in by_class
        }
        each["confusion"] = tally.confusion.tolist()
    return scores


def brief_scores(tallies: Sequence[Tally], card: Card) -> list[Scores]:
    """For events, which hold many: `cells` lists the confusion matrix's [true, predicted, count] above
    zero.
    """
    scores = _overall(tallies, card) if tallies else []
    for each, tally in zip(scores, tallies, strict=True):
        true, predicted = tally.confusion.nonzero()
        each["cells"] = np.array([true, predicted, tally.confusion[true, predicted]]).T.tolist()
    return scores


def _ratio(part: NDArray[Any], whole: NDArray[Any]) -> NDArray[np.float64]:
    ratio = np.zeros(part.shape)
    np.divide(part, whole, out=ratio, where=whole > 0)
    return ratio


def _per_class(confusion: NDArray[np.int64]) -> tuple[NDArray[Any], ...]:
    right, true, predicted = confusion.diagonal(0, -2, -1), confusion.sum(-1), confusion.sum(-2)
    return _ratio(right, predicted), _ratio(right, true), _ratio(2 * right, true + predicted), true


def _overall(tallies: Sequence[Tally], card: Card) -> list[Scores]:
    confusion, benign = np.stack([tally.confusion for tally in tallies]), np.array(card.is_benign)
    *per_class, true = _per_class(confusion)
    rows, present = true.sum(-1), (true + confusion.sum(-2) > 0).sum(-1)
    columns = {"rows": rows, "loss": np.array([tally.loss for tally in tallies]) / rows}
    columns["accuracy"] = confusion.trace(0, -2, -1) / rows
    for name, values in zip(("precision", "recall", "f1"), per_class, strict=True):
        columns[f"weighted_{name}"] = (values * true).sum(-1) / rows
        columns[f"macro_{name}"] = values.sum(-1) / present
    with np.errstate(invalid="ignore"):
        columns["false_alarm_rate"] = confusion[:, benign][:, :, ~benign].sum((1, 2)) / true[:, benign].sum(
            -1
        )
    return [
        {name: value if math.isfinite(value) else None for name, value in zip(columns, values, strict=True)}
        for values in zip(*(column.tolist() for column in columns.values()), strict=True)
    ]
