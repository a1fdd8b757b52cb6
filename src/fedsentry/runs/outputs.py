"""Where a command may write its result."""

from collections.abc import Iterable
from pathlib import Path

from fedsentry.errors import FedsentryError
from fedsentry.runs.folder import RunFolder

_RUN_FILES = {
    "config.toml",
    "run.json",
    "events.jsonl",
    "summary.json",
    "model.safetensors",
    "checkpoint.safetensors",
}


def check_output(out: Path, inputs: Iterable[object]) -> None:
    """Refuse a place where the result would destroy an input or a run."""
    if out.is_dir():
        raise FedsentryError(f"{out} is a folder. Name a file to write.")
    if out.exists() and any(
        isinstance(each, Path) and each.exists() and out.samefile(each) for each in inputs
    ):
        raise FedsentryError(f"{out} is one of the inputs. Write to another file.")
    if out.name in _RUN_FILES and RunFolder(out.parent).started:
        raise FedsentryError(f"{out} belongs to a run. Write to another file.")
