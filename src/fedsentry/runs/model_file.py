"""`model.safetensors`: all that detection needs."""

from pathlib import Path
from typing import Annotated, Literal

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel, ConfigDict, Field, ValidationError

from fedsentry.errors import FedsentryError
from fedsentry.features.encoder import Encoder
from fedsentry.models import Shape, Weights
from fedsentry.runs.storage import damaged, load_arrays, save_arrays

FORMAT = 3
NAME = "model.safetensors"

# The middle attack score of each tenth of some rows, rising.
Tenths = Annotated[tuple[Annotated[float, Field(ge=0, le=1)], ...], Field(max_length=10)]


class Card(BaseModel):
    """Everything about a model but its weights."""

    model_config = ConfigDict(frozen=True, extra="forbid", defer_build=True)

    model: str
    hidden: int = Field(ge=1, le=4096)
    window: int = Field(ge=1, le=256)
    classes: tuple[str, ...]
    benign: tuple[str, ...]
    encoder: Encoder
    task: Literal["attack", "category", "binary"] = "attack"
    # Seconds in a slice of a connection; 0 for whole connections; None if the rows were no flows of ours.
    active_timeout: float | None = None
    # A row alerts at this score or above. It was set for the share `false_alarms` of benign rows.
    threshold: float = Field(0.5, ge=0, le=1)
    false_alarms: float | None = None
    # The model's inputs for average benign traffic. An alert is explained by how it differs from them.
    baseline: tuple[float, ...] = ()
    # How the validation rows of all attacks scored, and those of each. They tell what another threshold
    # would lose. Private runs, and formats before 3, have none.
    attack_scores: Tenths = ()
    class_scores: dict[str, Tenths] = {}

    @property
    def shape(self) -> Shape:
        return Shape(self.window, self.encoder.width, self.hidden, len(self.classes))

    @property
    def is_benign(self) -> list[bool]:
        return [name in self.benign for name in self.classes]

    def attack_score(self, probabilities: NDArray[np.float32]) -> NDArray[np.float32]:
        """For each row, the probability that it is an attack."""
        score: NDArray[np.float32] = np.clip(1 - probabilities[:, self.is_benign].sum(axis=1), 0, 1)
        return score


def save_model(path: Path, card: Card, weights: Weights) -> None:
    save_arrays(path, weights, FORMAT, card.model_dump_json())


def load_model(path: Path) -> tuple[Card, Weights]:
    """`path` is a model file or a run folder."""
    if (path / "models").is_dir():
        raise FedsentryError(
            f"In {path} each site trained alone. Name one of the models in {path / 'models'}."
        )
    if path.is_dir() and not (path / NAME).exists():
        raise FedsentryError(
            f"{path} holds no {NAME}. If its run was interrupted, finish it with `train --resume`."
        )
    if not path.exists():
        raise FedsentryError(f"There is no model file or run folder {path}. Check the path.")
    file = path / NAME if path.is_dir() else path
    weights, about = load_arrays(file, FORMAT)
    try:
        return Card.model_validate_json(about), weights
    except ValidationError as error:
        raise damaged(file, error.errors()[0]["msg"]) from None
