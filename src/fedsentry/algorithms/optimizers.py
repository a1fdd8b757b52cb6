"""optax's optimisers by name."""

import inspect
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from typing import Any

import optax

from fedsentry.algorithms.parts import Rule
from fedsentry.errors import FedsentryError, suggestion

# These want a loss value, a key or a line search as well as gradients.
_NEED_MORE = {"dpsgd", "lbfgs", "noisy_sgd", "polyak_sgd", "optimistic_adam"}


@cache
def _optimizers() -> dict[str, Callable[..., optax.GradientTransformation]]:
    return {
        name: function
        for name, function in vars(optax).items()
        if inspect.isfunction(function)
        and function.__module__.endswith(".alias")
        and "learning_rate" in function.__code__.co_varnames[:1]
        and name not in _NEED_MORE
    }


def optimizer_named(name: str) -> Callable[..., optax.GradientTransformation]:
    """The optimiser's constructor, whose first argument is the rate."""
    if name not in _optimizers():
        raise FedsentryError(f"There is no optimiser {name!r}. {suggestion(name, _optimizers())}")
    return _optimizers()[name]


@dataclass(frozen=True)
class LocalOptimizer(Rule):
    optimizer: str
    optimizer_eps: float

    def at(self, lr: Any) -> optax.GradientTransformation:
        make = optimizer_named(self.optimizer)
        return make(lr, eps=self.optimizer_eps) if "eps" in inspect.signature(make).parameters else make(lr)
