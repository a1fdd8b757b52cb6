"""What the coordinator may ask of the sites. Every message is plain data that could cross a network."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Protocol

from fedsentry.algorithms.parts import State, Update, Vector
from fedsentry.features.summary import Summary
from fedsentry.runs.model_file import Card
from fedsentry.settings import Settings
from fedsentry.training.metrics import Tally


@dataclass(frozen=True)
class Plan:
    """What all agree on before round one."""

    settings: Settings
    card: Card
    class_shares: tuple[float, ...]  # of the training rows at all sites


@dataclass(frozen=True)
class Task:
    round: int
    model: Vector
    shared: State
    lr: float
    share: float = 1.0  # of a full round's steps


@dataclass(frozen=True)
class Reply:
    update: Update
    own: Tally | None = None  # the site's model after its local work, on the site's test rows
    partial: bool = False
    remarks: dict[str, float] = field(default_factory=dict)


@dataclass(frozen=True)
class Evaluation:
    validation: Tally | None
    test: Tally | None


class Sites(Protocol):
    """An engine. Answers are keyed by site name, and a site that did not answer is absent."""

    def summarise(self, encoding: str) -> dict[str, Summary]:
        """In site order."""

    def prepare(self, plan: Plan) -> None: ...

    def train(self, tasks: Mapping[str, Task]) -> dict[str, Reply]: ...

    def evaluate(self, model: Vector) -> dict[str, Evaluation]: ...
