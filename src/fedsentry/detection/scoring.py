"""One input, scored chunk by chunk in bounded memory. Columns are matched by name."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import polars as pl
from numpy.typing import NDArray

from fedsentry.algorithms.parts import Vector
from fedsentry.detection.windows import History
from fedsentry.errors import FedsentryError, listing
from fedsentry.runs.model_file import Card
from fedsentry.traffic import known
from fedsentry.traffic.cells import Cells, Rows
from fedsentry.traffic.part import keyed
from fedsentry.traffic.slices import one_timeout, timeout_in
from fedsentry.traffic.sources import Source
from fedsentry.traffic.stream import Reading
from fedsentry.training.attribution import attributions
from fedsentry.training.examples import Examples
from fedsentry.training.holding import in_parts, log_probabilities


@dataclass(frozen=True)
class Scored:
    card: Card
    model: Vector
    frame: pl.DataFrame  # with its columns named as they were written
    examples: Examples
    rows: Rows  # for each row of `frame`, its place in `examples`

    def __len__(self) -> int:
        return len(self.rows)

    @cached_property
    def probabilities(self) -> NDArray[np.float32]:
        parts = in_parts(
            lambda part: np.exp(log_probabilities(self.card, self.model, [part])),
            (self.examples, self.rows),
            0,
        )
        return np.concatenate(parts) if parts else np.empty((0, len(self.card.classes)), np.float32)

    @cached_property
    def scores(self) -> NDArray[np.float32]:
        return self.card.attack_score(self.probabilities)

    @property
    def flagged(self) -> NDArray[np.bool_]:
        return self.scores >= self.card.threshold

    def verdicts(self) -> pl.DataFrame:
        """The likeliest class, the probability of an attack, and whether that reaches the threshold."""
        prediction = pl.Series(self.card.classes).gather(self.probabilities.argmax(axis=1))
        if not self.card.benign:
            return prediction.to_frame("prediction").with_columns(
                score=pl.lit(None, pl.Float32), alert=pl.lit(None, pl.Boolean)
            )
        return pl.DataFrame({"prediction": prediction, "score": self.scores, "alert": self.flagged})

    def attacks(self, rows: Rows) -> pl.Series:
        """For each of `rows`, the likeliest class that is an attack."""
        return self._attacks.gather(rows)

    @cached_property
    def _attacks(self) -> pl.Series:
        likeliest = np.where(self.card.is_benign, -1, self.probabilities).argmax(axis=1)
        return pl.Series("class", self.card.classes).gather(likeliest)

    def attributions(self, rows: Rows) -> tuple[NDArray[np.float32], NDArray[np.float32]]:
        return attributions(self.card, self.model, self.examples, self.rows[rows])


def reading_for(card: Card) -> Reading:
    """Captures are cut as the model's were."""
    return Reading(active_timeout=card.active_timeout or 0)


def scan(card: Card, model: Vector, source: Source, reading: Reading) -> Iterator[Scored]:
    """A chunk comes encoded. The model runs when its scores are first asked for."""
    history, checked = History(card.window), False
    for chunk in source.chunks(reading):
        frame = keyed(chunk)
        if not checked and frame.width:
            _check_fit(card, frame, source)
            checked = True
        packed = card.encoder.pack(Cells.of(frame, card.encoder.columns))
        yield Scored(card, model, chunk, *history.extend(packed, frame))


def _check_fit(card: Card, frame: pl.DataFrame, source: Source) -> None:
    timeout = timeout_in(frame, str(source))
    if lacking := [column for column in card.encoder.columns if column not in frame.columns]:
        editions = known.edition_of(card.encoder.columns), known.edition_of(frame.columns)
        hint = "Give input from the exporter that the model was trained on."
        if all(editions) and editions[0] != editions[1]:
            hint = (
                f"The model was trained on the {editions[0]}-column edition of CICIoMT2024, and this "
                "is the other."
            )
        elif timeout is not None:
            hint = "To score captures or flow logs, train on input of the same kind."
        raise FedsentryError(
            f"{source} lacks {len(lacking)} of the model's columns: {listing(lacking, 50)}. {hint}"
        )
    one_timeout({"The model's training data": card.active_timeout, str(source): timeout})
