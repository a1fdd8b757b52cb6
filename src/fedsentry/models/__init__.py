"""Models as pure functions of their parameters. To add one, write its file and list it here."""

import pkgutil
from collections.abc import Callable

from fedsentry.errors import FedsentryError, suggestion
from fedsentry.models.cnn import CNN
from fedsentry.models.gru import GRU
from fedsentry.models.linear import Linear
from fedsentry.models.mlp import MLP
from fedsentry.models.network import Network, Params, Shape, Weights

__all__ = ["MODELS", "Network", "Params", "Shape", "Weights", "factory_named"]

MODELS: dict[str, Callable[[Shape], Network]] = {"gru": GRU, "mlp": MLP, "cnn": CNN, "linear": Linear}


def factory_named(name: str) -> Callable[[Shape], Network]:
    """A built-in model, or the user's `package.module:factory`. Pass only names that the user typed."""
    if name in MODELS:
        return MODELS[name]
    if ":" not in name:
        raise FedsentryError(
            f"There is no model {name!r}. "
            f"{suggestion(name, MODELS)} For your own, write package.module:factory."
        )
    try:
        factory: Callable[[Shape], Network] = pkgutil.resolve_name(name)
    except (ImportError, AttributeError, ValueError) as error:
        raise FedsentryError(
            f"Cannot load the model {name}: {error}. Install its package, or add its folder to PYTHONPATH."
        ) from None
    return factory
