"""Inputs, scored chunk by chunk in bounded memory. Columns are matched by name."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from threading import Event

import numpy as np
import polars as pl
from numpy.typing import NDArray

from fedsentry.algorithms.parts import Vector
from fedsentry.detection.account import Account
from fedsentry.detection.drift import Drift
from fedsentry.detection.endpoints import times_of
from fedsentry.detection.fit import cells_for, check_fit
from fedsentry.detection.windows import History
from fedsentry.errors import FedsentryError, listing
from fedsentry.features.profile import profiles_of
from fedsentry.runs.model_file import Card
from fedsentry.traffic.cells import Cells, Rows
from fedsentry.traffic.part import keyed
from fedsentry.traffic.sources import Data, Source, sources_of
from fedsentry.traffic.stream import Reading
from fedsentry.training.attribution import attributions
from fedsentry.training.examples import Examples
from fedsentry.training.holding import in_parts, log_probabilities


@dataclass(frozen=True, eq=False)
class Scored:
    """A chunk of rows, and what the model makes of them."""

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

    @cached_property
    def times(self) -> NDArray[np.float64]:
        """Seconds since 1970."""
        return times_of(keyed(self.frame))

    def only(self, rows: Rows) -> "Scored":
        """A copy of `rows`, with their windows, that lets go of the rest."""
        window = self.card.window
        windows = np.empty((len(rows), window, self.examples.packed.shape[1]), np.float32)
        self.examples.fill(windows, self.rows[rows])
        places = np.arange(len(rows) * window)
        previous = places - (places % window > 0)
        examples = Examples(windows.reshape(len(places), -1), np.zeros(len(places), np.int32), previous)
        part = Scored(self.card, self.model, self.frame[rows], examples, places[window - 1 :: window])
        vars(part).update(probabilities=self.probabilities[rows], times=self.times[rows])
        return part


class Scan:
    """Inputs scored by one model, and an account of them."""

    def __init__(
        self,
        card: Card,
        model: Vector,
        *,
        header: bool = True,
        strict: bool = True,
        stop: Event | None = None,
    ) -> None:
        """`header`, `strict` and `stop` are as in `Reading`. Captures are cut as the model's were."""
        self.card = card
        self.model = model
        self.account = Account()
        self._profiles = profiles_of(card.encoder, card.baseline)
        self._reading = Reading(
            header=header,
            active_timeout=card.active_timeout or 0,
            strict=strict,
            tally=self.account.tally,
            stop=stop,
        )

    def sources(self, data: Data) -> list[Source]:
        """The inputs in `data`. The files that are passed over go into the account."""
        return sources_of(data, self.account.tally)

    def all_of(self, data: Data) -> Iterator[Scored]:
        """The chunks of each input in turn. It is an error if they hold no row."""
        for source in self.sources(data):
            yield from self.chunks(source)
        self.account.require_rows()

    def chunks(self, source: Source) -> Iterator[Scored]:
        """A chunk comes encoded. The model runs when its scores are first asked for."""
        card = self.card
        account = self.account
        name = str(source)
        history = History(card.window)
        drift = account.drifts[name] = Drift(card.encoder, self._profiles)
        account.add(name, 0, 0)
        is_checked = False
        for chunk in source.chunks(self._reading):
            frame = keyed(chunk)
            if not is_checked and frame.width:
                check_fit(card, frame, name)
                is_checked = True
            cells = cells_for(card.encoder, frame)
            packed = card.encoder.pack(cells)
            drift.add(cells, packed, frame.columns)
            account.add(name, len(cells), _blank_rows(cells))
            yield Scored(card, self.model, chunk, *history.extend(packed, frame))
        if 0 < account.rows[name] == account.blank_rows[name]:
            raise FedsentryError(
                f"In {name}, all the model's columns are empty: {listing(card.encoder.columns, 50)}. "
                "Check the exporter's fields."
            )
        account.end(name)


def _blank_rows(cells: Cells) -> int:
    """Rows with neither a number nor a word."""
    if any(not words.has_nulls() for words in cells.words.values()):
        return 0
    rows = np.arange(len(cells))
    for numbers in cells.numbers.T:
        rows = rows[np.isnan(numbers[rows])]
    for words in cells.words.values():
        rows = rows[words.gather(rows).is_null().to_numpy()]
    return len(rows)
