"""The parts that an algorithm is made of. The base rules are FedAvg's.

Symbols, here and in each algorithm's file: x is the shared model as one vector, w a site's model
during its local work, Δ_k its change, n_k its training rows, η_l the local rate, η the server's.
A rule is a frozen dataclass whose fields are the settings that it needs, under the same names.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, fields
from typing import Any, ClassVar, Self

import numpy as np
from jax import Array
from numpy.typing import NDArray

from fedsentry.models.layout import Layout
from fedsentry.settings import Settings

Vector = NDArray[np.floating[Any]]
State = dict[str, NDArray[Any]]


@dataclass(frozen=True)
class Update:
    """What a site sends after its local work."""

    delta: Vector  # Δ_k
    rows: int  # n_k
    steps: int
    loss: float | None  # F_k: the shared model's loss at the site, before training. None under privacy
    control: Vector | None = None  # the change in SCAFFOLD's c_k


@dataclass(frozen=True)
class Rule:
    @classmethod
    def of(cls, settings: Settings) -> Self:
        return cls(**{each.name: getattr(settings, each.name) for each in fields(cls)})


@dataclass(frozen=True)
class ClientRule(Rule):
    """Local work. `shared` is kept by the server and sent to every site; `own` stays at one site."""

    needs_sgd: ClassVar[bool] = False
    full_batch: ClassVar[bool] = False
    sends_control: ClassVar[bool] = False

    def init(self, x: Vector) -> State:
        """The first `shared`."""
        return {}

    def drift(self, shared: State, own: State) -> Vector | None:
        """A vector that stays fixed during the round and is handed to `direction`."""
        return None

    def direction(self, gradient: Array, w: Array, x: Array, drift: Array) -> Array:
        """What the local optimiser receives for one layer. Runs inside the compiled loop."""
        return gradient

    def finish(self, delta: Vector, travel: float, shared: State, own: State) -> tuple[Vector | None, State]:
        """The update's `control` and the next `own`. `travel` is η_l times the steps taken."""
        return None, {}

    def gather(self, shared: State, updates: Sequence[Update], lr: float, sites: int) -> State:
        """The next `shared`, from the accepted updates."""
        return shared

    def remarks(self, w: Vector, x: Vector, layout: Layout) -> dict[str, float]:
        """Figures about the finished local model, for the run's events."""
        return {}


@dataclass(frozen=True)
class ServerRule(Rule):
    """x += ηΔ"""

    server_lr: float

    def init(self, x: Vector) -> State:
        return {}

    def step(self, x: Vector, delta: Vector, state: State) -> tuple[Vector, State]:
        return x + self.server_lr * delta, state


# From the accepted updates in site order, this round's η_l and the settings, to Δ.
Aggregation = Callable[[Sequence[Update], float, Settings], Vector]


@dataclass(frozen=True)
class Algorithm:
    """A named preset: the parts that it brings, and its settings under both recipes or one."""

    client_rule: type[ClientRule] | None = None
    aggregation: Aggregation | None = None
    server_rule: type[ServerRule] | None = None
    both: Mapping[str, object] = field(default_factory=dict)
    plain: Mapping[str, object] = field(default_factory=dict)
    tuned: Mapping[str, object] = field(default_factory=dict)


def weighted_sum(vectors: Sequence[Vector], weights: Sequence[float] | Vector) -> Vector:
    """Σ weight·vector, added in order, so that the result never depends on threads."""
    total = np.zeros_like(vectors[0])
    for vector, weight in zip(vectors, weights, strict=True):
        total += float(weight) * vector
    return total


def row_shares(updates: Sequence[Update]) -> Vector:
    """n_k / n"""
    rows = np.array([update.rows for update in updates], np.float64)
    return rows / float(rows.sum())
