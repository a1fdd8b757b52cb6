"""What a real site says is checked here before the round loop sees it.

`most` is the number of rows that the operator approved. Larger counts are scaled down to it, and what
makes no sense is left out. The update itself is the business of the round's gate.
"""

import math
from collections.abc import Collection, Mapping
from dataclasses import replace
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from fedsentry.algorithms import CLIENT_RULES
from fedsentry.algorithms.parts import Update, Vector
from fedsentry.deployment.messages import Effects, Registration
from fedsentry.engines.codec import MalformedError
from fedsentry.features.grid import COARSE_CELLS, LARGEST, cells_of
from fedsentry.features.summary import MAX_WORDS, Column
from fedsentry.models.layout import Layout
from fedsentry.runs.model_file import Card
from fedsentry.traffic.labels import MAX_CLASSES
from fedsentry.training.alarms import EDGES
from fedsentry.training.metrics import Tally
from fedsentry.training.protocol import Evaluation, Plan, Reply, Review

Counted = TypeVar("Counted")

_LAST_CELL = int(cells_of(np.array([LARGEST], np.float32))[0])
_NOISE_ALLOWED = 10_000
_LARGEST_FLOAT = float(np.finfo(np.float32).max)
# An attribution is a part of a probability, and only parts that cancel can exceed 1.
_LARGEST_EFFECT = 1e6
# The gate names this one as misshapen.
_NO_UPDATE = Reply(Update(np.empty(0, np.float32), 0, 0, 0.0))


def registration(answer: object, most: int, private: bool = False) -> Registration:
    if not isinstance(answer, Registration):
        raise MalformedError("not a registration")
    summary, train_rows = answer.summary, min(answer.train_rows, most)
    if not (
        0 < summary.rows <= answer.train_rows <= answer.rows
        and len({name.casefold() for name in summary.classes}) == len(summary.classes) <= MAX_CLASSES
        and 0 <= summary.other_rows <= private * answer.train_rows
        and set(summary.benign) <= summary.classes.keys()
        and 0 <= (summary.active_timeout or 0) < math.inf
    ):
        raise MalformedError("a registration that contradicts itself")
    columns = {
        name: (_noisy_column if private else _column)(each, train_rows)
        for name, each in summary.columns.items()
    }
    summary = replace(summary, classes=_within(summary.classes, train_rows), columns=columns)
    return Registration(summary, min(answer.rows, most), train_rows, answer.shares_scores)


def reply(answer: object, plan: Plan, most: int) -> Reply:
    if not isinstance(answer, Reply):
        return _NO_UPDATE
    # Remarks are merged into the round's event, where another key could pose as a score.
    blank = np.zeros(1, np.float32)
    known = (
        CLIENT_RULES[plan.settings.client_rule]
        .of(plan.settings)
        .remarks(blank, blank, Layout.of({"": blank}))
    )
    remarks = {name: each for name, each in answer.remarks.items() if name in known and math.isfinite(each)}
    return replace(answer, own=_tally(answer.own, plan.card, most), remarks=remarks)


def evaluation(answer: object, plan: Plan, most: int) -> Evaluation | None:
    if not isinstance(answer, Evaluation):
        return None
    return Evaluation(_tally(answer.validation, plan.card, most), _tally(answer.test, plan.card, most))


def review(answer: object, plan: Plan, most: int) -> Review | None:
    if not isinstance(answer, Review):
        return None
    shape = (len(plan.card.classes), len(EDGES) + 1)
    mean = _vector(answer.benign_mean, plan.card.encoder.width, -LARGEST, LARGEST)
    return Review(_counts(answer.validation, shape, most), _counts(answer.test, shape, most), mean)


def effects(answer: object, plan: Plan, most: int) -> Vector | None:
    given = answer.columns if isinstance(answer, Effects) else None
    return _vector(given, len(plan.card.encoder.columns), 0, _LARGEST_EFFECT)


def _column(column: Column, most: int) -> Column:
    count, mean, variance = column.moments
    if not (
        all(abs(cell) <= _LAST_CELL for cell in column.histogram)
        and len(column.words) <= MAX_WORDS
        and _all_positive([*column.histogram.values(), *column.words.values()])
        and not column.noise
        and count >= 0
        and abs(mean) <= _LARGEST_FLOAT
        and 0 <= variance <= _LARGEST_FLOAT**2
    ):
        raise MalformedError("a registration with impossible counts")
    return replace(
        column,
        histogram=_within(column.histogram, most),
        words=_within(column.words, most),
        moments=(min(count, most), mean, variance),
    )


def _noisy_column(column: Column, most: int) -> Column:
    """Its counts may be negative, and add up to more than its rows."""
    if not (column.histogram.keys() <= set(COARSE_CELLS.tolist()) and 0 <= column.noise < math.inf):
        raise MalformedError("a registration with impossible counts")
    bound = most + _NOISE_ALLOWED
    histogram = {cell: min(max(count, -bound), bound) for cell, count in column.histogram.items()}
    return replace(
        _column(replace(column, histogram={}, noise=0.0), most), histogram=histogram, noise=column.noise
    )


def _all_positive(counts: Collection[int]) -> bool:
    return min(counts, default=1) > 0


def _within(counts: Mapping[Counted, int], most: int) -> dict[Counted, int]:
    if min(counts.values(), default=0) < 0:
        raise MalformedError("a registration with a negative count")
    total = max(sum(counts.values()), most)
    # Rounded up, so that a rare class is not lost.
    return {key: -(-count * most // total) for key, count in counts.items()}


def _tally(tally: Tally | None, card: Card, most: int) -> Tally | None:
    if not tally or (confusion := _counts(tally.confusion, (len(card.classes),) * 2, most)) is None:
        return None
    return Tally(confusion, tally.loss * float(confusion.sum() / tally.confusion.sum(dtype=np.float64)))


def _counts(counts: NDArray[Any] | None, shape: tuple[int, ...], most: int) -> NDArray[np.int64] | None:
    if counts is None or counts.shape != shape or counts.dtype != np.int64 or counts.min() < 0:
        return None
    if (total := counts.sum(dtype=np.float64)) > most:
        counts = (counts * (most / total)).astype(np.int64)
    return counts if counts.any() else None


def _vector(vector: Vector | None, length: int, low: float, high: float) -> Vector | None:
    if vector is None or vector.shape != (length,) or vector.dtype.kind != "f":
        return None
    return vector if ((low <= vector) & (vector <= high)).all() else None
