"""What the coordinator may ask of the sites. Every message is plain data that could cross a network."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Protocol, Self

from fedsentry.algorithms.parts import State, Update, Vector
from fedsentry.features.summary import Summary
from fedsentry.runs.model_file import Card
from fedsentry.settings import Settings
from fedsentry.training.alarms import ScoreCounts
from fedsentry.training.metrics import Tally


@dataclass(frozen=True)
class Plan:
    """What all agree on before round one."""

    settings: Settings
    card: Card
    class_shares: tuple[float, ...]  # of the training rows at all sites, roughly; 0 if no site has any

    def as_facts(self) -> dict[str, Any]:
        """As a run folder keeps it, beside the settings."""
        return {"card": self.card.model_dump(), "class_shares": self.class_shares}

    @classmethod
    def from_facts(cls, settings: Settings, facts: dict[str, Any]) -> Self:
        return cls(settings, Card.model_validate(facts["card"]), tuple(facts["class_shares"]))


@dataclass(frozen=True)
class Task:
    round: int
    model: Vector
    shared: State
    lr: float
    share: float = 1.0  # of a full round's steps
    seconds: float | None = None  # after this long, the site sends what it has done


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


@dataclass(frozen=True)
class Review:
    """What the finished model needs for its alerts."""

    validation: ScoreCounts | None  # a line for each class of the plan
    test: ScoreCounts | None
    benign_mean: Vector | None  # of the model's inputs


class Sites(Protocol):
    """An engine. Answers are keyed by site name, and a site that did not answer is absent."""

    def summarise(self, encoding: str) -> dict[str, Summary]:
        """In site order."""

    def prepare(self, plan: Plan) -> None: ...

    def train(self, tasks: Mapping[str, Task]) -> dict[str, Reply]: ...

    def evaluate(self, model: Vector) -> dict[str, Evaluation]: ...

    def review(self, model: Vector) -> dict[str, Review]: ...

    def explain(self, names: Sequence[str], model: Vector, baseline: tuple[float, ...]) -> dict[str, Vector]:
        """For each column, the mean size of its attributions."""
