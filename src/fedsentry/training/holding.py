"""Labelled rows that one party holds, and how it scores a model on them."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import reduce

import numpy as np
from numpy.typing import NDArray

from fedsentry.algorithms.parts import Vector
from fedsentry.parallel import Result, in_parallel
from fedsentry.runs.model_file import Card
from fedsentry.traffic.cells import Cells, Rows
from fedsentry.traffic.labels import Labels
from fedsentry.training.alarms import ScoreCounts, count_scores
from fedsentry.training.examples import Examples, PackedOnDemand, Piece
from fedsentry.training.kernel import kernel_for
from fedsentry.training.metrics import Tally, total

_ROWS_A_TASK = 8_192
LARGE_TABLE = 100_000_000  # cells


@dataclass(frozen=True)
class Holding:
    """Some `rows` of a table. They are copied out only when needed."""

    cells: Cells
    classes: Labels
    rows: Rows  # rising
    # For each row of the table, the one before it in its sequence and in the same holding.
    previous: Rows | None
    active_timeout: float | None = None

    def __len__(self) -> int:
        return len(self.rows)

    @property
    def labels(self) -> Labels:
        return Labels(self.classes.names, self.classes.index[self.rows], self.classes.benign)

    def examples(self, card: Card) -> Examples:
        place = {name: n for n, name in enumerate(card.classes)}
        labels = np.array([place[name] for name in self.classes.names], np.int32)[self.labels.index]
        previous = None if self.previous is None else self.rows.searchsorted(self.previous[self.rows])
        packed = PackedOnDemand(card.encoder, self.cells, self.rows)
        return Examples(
            packed if self.cells.numbers.size > LARGE_TABLE else np.asarray(packed), labels, previous
        )


def tallies(card: Card, model: Vector, pieces: Sequence[Piece]) -> list[Tally | None]:
    """Score `model` on each piece."""
    labels = np.concatenate([examples.labels[rows] for examples, rows in pieces])
    return Tally.each(log_probabilities(card, model, pieces), labels, [len(rows) for _, rows in pieces])


def tally(card: Card, model: Vector, piece: Piece, threads: int = 1) -> Tally | None:
    found = in_parts(lambda part: tallies(card, model, [part])[0], piece, threads)
    return found[0] if len(found) == 1 else total(found)


def score_counts(card: Card, model: Vector, examples: Examples, threads: int = 1) -> ScoreCounts | None:
    """The rows of each class by attack score, or None if there is no such score or no row."""

    def count(part: Piece) -> ScoreCounts:
        scores = card.attack_score(np.exp(log_probabilities(card, model, [part])))
        return count_scores(scores, examples.labels[part[1]], len(card.classes))

    if not (card.benign and len(examples)):
        return None
    return reduce(np.add, in_parts(count, examples.whole, threads))


def log_probabilities(card: Card, model: Vector, pieces: Sequence[Piece]) -> NDArray[np.float32]:
    return kernel_for(card.model, card.shape).log_probabilities(model, card.encoder.inputs, pieces)


def in_parts(measure: Callable[[Piece], Result], piece: Piece, threads: int) -> list[Result]:
    examples, rows = piece
    parts = [(examples, rows[start : start + _ROWS_A_TASK]) for start in range(0, len(rows), _ROWS_A_TASK)]
    return in_parallel(measure, parts, threads)
