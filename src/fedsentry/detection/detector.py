"""`fedsentry.load`: a model file that scores rows."""

import importlib.util
import io
import os
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from fedsentry.detection.alerts import Alerts, require_benign
from fedsentry.detection.calibration import calibrate
from fedsentry.detection.sample import Labelling
from fedsentry.detection.scoring import Scan, Scored
from fedsentry.errors import FedsentryError, FedsentryWarning
from fedsentry.models import MODELS, Weights
from fedsentry.models.layout import Layout
from fedsentry.runs.model_file import Card, load_model, save_model
from fedsentry.runs.storage import damaged, replacing
from fedsentry.traffic.sources import Data, paths_in
from fedsentry.training.kernel import kernel_for


class Detector:
    def __init__(self, card: Card, weights: Weights) -> None:
        self.card, self.weights, kernel = card, weights, kernel_for(card.model, card.shape)
        if Layout.of(weights) != kernel.layout:
            raise FedsentryError(
                f"The weights in the file do not fit the model {card.model}. Pass the one it was trained as."
            )
        self.model = kernel.layout.join(weights)

    @property
    def classes(self) -> tuple[str, ...]:
        return self.card.classes

    def predict(self, data: Data, *, header: bool = True) -> pl.DataFrame:
        """A row for each row of `data`: `prediction`, `score` and `alert`."""
        return pl.concat([chunk.verdicts() for chunk in self._chunks(data, header)])

    def predict_proba(self, data: Data, *, header: bool = True) -> NDArray[np.float32]:
        """rows × `classes`"""
        return np.concatenate([chunk.probabilities for chunk in self._chunks(data, header)])

    def explain(self, data: Data, *, header: bool = True) -> pl.DataFrame:
        """A row for each row of `data`, which adds up to its score: `(baseline)`, and each column's part."""
        frames = []
        for chunk in self._chunks(data, header):
            start, parts = chunk.attributions(np.arange(len(chunk)))
            frame = pl.from_numpy(parts, self.card.encoder.columns, orient="row")
            frames.append(frame.insert_column(0, pl.Series("(baseline)", start)))
        return pl.concat(frames)

    def alerts(self, data: Data, grouped: bool = True, *, header: bool = True) -> Iterator[dict[str, Any]]:
        """Alerts in the shape of Suricata's EVE."""
        require_benign(self.card)
        scan = Scan(self.card, self.model, header=header)
        for source in scan.sources(data):
            alerts = Alerts(grouped)
            for chunk in scan.chunks(source):
                yield from alerts.add(chunk)
            yield from alerts.flush()
        _answer_for(scan, data)

    def calibrated(
        self,
        benign: Data,
        false_alarms: float = 0.01,
        *,
        label: str = "",
        rules: str | os.PathLike[str] | None = None,
        header: bool = True,
    ) -> "Detector":
        """This model, with the threshold at which `false_alarms` of the rows of `benign` raise an alert.

        Rows that the column `label`, or the file `rules`, calls attacks are left out. A threshold that
        would blind the model is refused.
        """
        require_benign(self.card)
        labelling = Labelling.of(label, (), rules)
        found = calibrate(self.card, self._chunks(benign, header), false_alarms, labelling)
        for warning in found.warnings:
            warnings.warn(warning, FedsentryWarning, stacklevel=2)
        return Detector(found.card, self.weights)

    def save(self, path: str | os.PathLike[str]) -> None:
        save_model(Path(path), self.card, self.weights)

    def to_onnx(self, path: str | os.PathLike[str]) -> None:
        if not importlib.util.find_spec("onnx"):
            raise FedsentryError(
                "Export needs the onnx extra. In the project's folder: pip install '.[onnx]'"
            )
        from fedsentry.detection.export import onnx_bytes

        content = onnx_bytes(self.card, self.weights)
        with replacing(Path(path)) as file:
            file.write(content)

    def _chunks(self, data: Data, header: bool = True) -> Iterator[Scored]:
        scan = Scan(self.card, self.model, header=header)
        for source in scan.sources(data):
            yield from scan.chunks(source)
        _answer_for(scan, data)


def _answer_for(scan: Scan, data: Data) -> None:
    """Raise or warn of what the results do not show. A frame with no rows hides nothing."""
    if paths_in(data) or isinstance(data, io.IOBase):
        scan.account.require_rows()
    for note in (*scan.account.tally.notes(), *scan.account.warnings()):
        warnings.warn(note, FedsentryWarning, stacklevel=2)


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
