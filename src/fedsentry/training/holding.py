"""Labelled rows that one party holds, and how it scores a model on them."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from fedsentry.algorithms.parts import Vector
from fedsentry.parallel import Result, in_parallel
from fedsentry.runs.model_file import Card
from fedsentry.traffic.cells import Cells, Rows
from fedsentry.traffic.labels import Labels
from fedsentry.training.alarms import ScoreCounts, count_scores
from fedsentry.training.examples import Examples, PackedOnDemand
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


def tally(
    card: Card, model: Vector, examples: Examples, rows: Rows | None = None, threads: int = 1
) -> Tally | None:
    """Score `model` on `rows`, or on all."""
    tallies = in_parts(Tally.of, card, model, examples, rows, threads)
    return tallies[0] if len(tallies) == 1 else total(tallies)


def score_counts(card: Card, model: Vector, examples: Examples, threads: int = 1) -> ScoreCounts | None:
    def count(logs: NDArray[np.float32], labels: NDArray[np.int32]) -> ScoreCounts:
        return count_scores(card.attack_score(np.exp(logs)), ~np.take(card.is_benign, labels))

    if not (card.benign and len(examples)):
        return None
    counts: ScoreCounts = np.sum(in_parts(count, card, model, examples, None, threads), axis=0)
    return counts


def in_parts(
    measure: Callable[[NDArray[np.float32], NDArray[np.int32]], Result],
    card: Card,
    model: Vector,
    examples: Examples,
    rows: Rows | None,
    threads: int,
) -> list[Result]:
    kernel, chosen = kernel_for(card.model, card.shape), np.arange(len(examples)) if rows is None else rows

    def part(start: int) -> Result:
        some = chosen[start : start + _ROWS_A_TASK]
        return measure(
            kernel.log_probabilities(model, card.encoder.inputs, examples, some), examples.labels[some]
        )

    return in_parallel(part, range(0, len(chosen), _ROWS_A_TASK), threads)
