"""`fedsentry.load`: a model file that scores rows."""

import os
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import polars as pl
from numpy.typing import NDArray

from fedsentry.detection.windows import History
from fedsentry.errors import FedsentryError, listing
from fedsentry.models import MODELS, Weights
from fedsentry.models.layout import Layout
from fedsentry.runs.model_file import Card, load_model
from fedsentry.runs.storage import damaged
from fedsentry.traffic import known
from fedsentry.traffic.cells import Cells, Rows
from fedsentry.traffic.sources import Data, Source, sources_of
from fedsentry.traffic.stream import Reading
from fedsentry.traffic.table import keyed
from fedsentry.training.examples import Examples
from fedsentry.training.kernel import kernel_for
from fedsentry.training.parallel import in_parallel

_ROWS_A_TASK = 8_192


@dataclass(frozen=True)
class Scored:
    """A chunk of input, with what the model makes of each row."""

    frame: pl.DataFrame
    examples: Examples
    rows: Rows  # for each row of `frame`, its place in `examples`
    probabilities: NDArray[np.float32]


class Detector:
    def __init__(self, card: Card, weights: Weights) -> None:
        self.card, self.weights, self.kernel = card, weights, kernel_for(card.model, card.shape)
        if Layout.of(weights) != self.kernel.layout:
            raise FedsentryError(
                f"The weights in the file do not fit the model {card.model}. Pass the one it was trained as."
            )
        self.model = self.kernel.layout.join(weights)

    @property
    def classes(self) -> tuple[str, ...]:
        return self.card.classes

    def predict(self, data: Data) -> pl.DataFrame:
        """A row for each row of `data`: the likeliest class, and the probability that it is an attack."""
        return pl.concat([self.verdicts(chunk.probabilities) for chunk in self._chunks(data)])

    def predict_proba(self, data: Data) -> NDArray[np.float32]:
        """rows × `classes`"""
        return np.concatenate([chunk.probabilities for chunk in self._chunks(data)])

    def verdicts(self, probabilities: NDArray[np.float32]) -> pl.DataFrame:
        score = self.card.attack_score(probabilities) if self.card.benign else None
        prediction = pl.Series(self.classes).gather(probabilities.argmax(axis=1))
        return pl.DataFrame({"prediction": prediction}).with_columns(score=pl.lit(score, pl.Float32))

    def scan(self, source: Source, notes: list[str]) -> Iterator[Scored]:
        """Score a source chunk by chunk, in bounded memory. Columns are matched by name."""
        history, seen = History(self.card.window), False
        for chunk in source.chunks(Reading(notes=notes)):
            frame = keyed(chunk)
            if not seen and frame.width:
                self._check_columns(frame.columns, source)
                seen = True
            packed = self.card.encoder.pack(Cells.of(frame, self.card.encoder.columns))
            examples, rows = history.extend(packed, frame)
            yield Scored(frame, examples, rows, self._probabilities(examples, rows))

    def _chunks(self, data: Data) -> Iterator[Scored]:
        return (chunk for source in sources_of(data) for chunk in self.scan(source, []))

    def _probabilities(self, examples: Examples, rows: Rows) -> NDArray[np.float32]:
        def part(start: int) -> NDArray[np.float32]:
            some = rows[start : start + _ROWS_A_TASK]
            return np.exp(self.kernel.log_probabilities(self.model, self.card.encoder.inputs, examples, some))

        return np.concatenate(in_parallel(part, range(0, max(len(rows), 1), _ROWS_A_TASK), 0))

    def _check_columns(self, columns: list[str], source: Source) -> None:
        editions = known.edition_of(self.card.encoder.columns), known.edition_of(columns)
        if lacking := [column for column in self.card.encoder.columns if column not in columns]:
            hint = "Give input from the exporter that the model was trained on."
            if all(editions) and editions[0] != editions[1]:
                hint = (
                    f"The model was trained on the {editions[0]}-column edition of CICIoMT2024, and "
                    "this is the other."
                )
            raise FedsentryError(
                f"{source} lacks {len(lacking)} of the model's columns: {listing(lacking, 50)}. {hint}"
            )


def load(path: str | os.PathLike[str], model: str | None = None) -> Detector:
    """Open a model file or a run folder. For a model of your own, `model` is its `package.module:factory`."""
    card, weights = load_model(Path(path))
    if card.model not in MODELS and not model:
        raise FedsentryError(
            f"{os.fspath(path)} was trained as the model {card.model!r}, and a name in a file is "
            "never imported. "
            "If you trust it, pass it with --model."
        )
    if not all(np.isfinite(each).all() for each in weights.values()):
        raise damaged(Path(path), "some weights are not finite")
    return Detector(card.model_copy(update={"model": model or card.model}), weights)
