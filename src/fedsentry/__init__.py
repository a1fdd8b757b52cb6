"""Train one intrusion detector across hospitals while their traffic stays home."""

from importlib import import_module
from typing import TYPE_CHECKING

from fedsentry.errors import FedsentryError, FedsentryWarning

if TYPE_CHECKING:
    from fedsentry.api import Run, inspect, train
    from fedsentry.detection.detector import Detector, load
    from fedsentry.detection.flow_file import write_flows
    from fedsentry.experiments.compare import compare
    from fedsentry.experiments.reproduce import reproduce

__all__ = [
    "Detector",
    "FedsentryError",
    "FedsentryWarning",
    "Run",
    "compare",
    "inspect",
    "load",
    "reproduce",
    "train",
    "write_flows",
]

# Imported on first use: JAX takes a second to load, and `fedsentry --help` should not wait for it.
_HOMES = {
    "Detector": "detection.detector",
    "load": "detection.detector",
    "write_flows": "detection.flow_file",
    "compare": "experiments.compare",
    "reproduce": "experiments.reproduce",
    "Run": "api",
    "inspect": "api",
    "train": "api",
}


def __getattr__(name: str) -> object:
    if name not in _HOMES:
        raise AttributeError(f"module 'fedsentry' has no attribute {name!r}")
    return getattr(import_module(f"fedsentry.{_HOMES[name]}"), name)
