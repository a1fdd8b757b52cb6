"""Labelled rows that one party holds, and how it scores a model on them."""

from dataclasses import dataclass

import numpy as np

from fedsentry.algorithms.parts import Vector
from fedsentry.runs.model_file import Card
from fedsentry.traffic.cells import Cells, Rows
from fedsentry.traffic.labels import Labels
from fedsentry.training.examples import Examples
from fedsentry.training.kernel import kernel_for
from fedsentry.training.metrics import Tally, total
from fedsentry.training.parallel import in_parallel

_ROWS_A_TASK = 8_192


@dataclass(frozen=True)
class Holding:
    """Some `rows` of a table. They are copied out only when needed."""

    cells: Cells
    classes: Labels
    rows: Rows  # rising
    previous: (
        Rows | None
    )  # for each row of the table, the one before it in its sequence and in the same holding

    def __len__(self) -> int:
        return len(self.rows)

    @property
    def labels(self) -> Labels:
        return Labels(self.classes.names, self.classes.index[self.rows], self.classes.benign)

    def examples(self, card: Card) -> Examples:
        place = {name: n for n, name in enumerate(card.classes)}
        labels = np.array([place[name] for name in self.classes.names], np.int32)[self.labels.index]
        previous = None if self.previous is None else self.rows.searchsorted(self.previous[self.rows])
        return Examples(card.encoder.pack(self.cells.take(self.rows)), labels, previous)


def tally(
    card: Card, model: Vector, examples: Examples, rows: Rows | None = None, threads: int = 1
) -> Tally | None:
    """Score `model` on `rows`, or on all."""
    kernel, chosen = kernel_for(card.model, card.shape), np.arange(len(examples)) if rows is None else rows

    def part(start: int) -> Tally:
        some = chosen[start : start + _ROWS_A_TASK]
        return Tally.of(
            kernel.log_probabilities(model, card.encoder.inputs, examples, some), examples.labels[some]
        )

    tallies = in_parallel(part, range(0, len(chosen), _ROWS_A_TASK), threads)
    return tallies[0] if len(tallies) == 1 else total(tallies)
