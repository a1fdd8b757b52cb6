"""Files that are either whole or absent, and that tell when they were damaged."""

import hashlib
import json
import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any, BinaryIO

import msgspec
import numpy as np
import safetensors
import safetensors.numpy
from numpy.typing import NDArray

from fedsentry.errors import FedsentryError

PARTIAL = ".partial"
Arrays = Mapping[str, NDArray[Any]]


@contextmanager
def writing(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise FedsentryError(
            f"Cannot write {path}: {error.strerror or error}. What was saved before is intact. "
            "Make room or choose another place; a run goes on with --resume."
        ) from None


@contextmanager
def replacing(path: Path) -> Iterator[BinaryIO]:
    """A file that takes the place of `path` only once it is whole and on disk."""
    partial = path.with_name(f".{path.name}{PARTIAL}")
    with writing(path):
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            with partial.open("wb") as file:
                yield file
                file.flush()
                os.fsync(file.fileno())
            partial.replace(path)
        finally:
            partial.unlink(missing_ok=True)


def save_text(path: Path, text: str) -> None:
    with replacing(path) as file:
        file.write(text.encode())


def save_json(path: Path, content: object) -> None:
    with replacing(path) as file:
        file.write(msgspec.json.format(to_json(content), indent=1) + b"\n")


def to_json(content: object) -> bytes:
    """A number that is not finite becomes null."""
    return msgspec.json.encode(content, enc_hook=lambda number: number.item())


def load_json(path: Path) -> Any:
    try:
        return msgspec.json.decode(path.read_bytes())
    except (OSError, ValueError, RecursionError, msgspec.DecodeError) as error:
        raise damaged(path, error) from None


def save_arrays(path: Path, arrays: Arrays, version: int, about: str) -> None:
    """Write safetensors, with the JSON text `about`, a format version and a checksum as its metadata."""
    arrays = {name: np.asarray(array, order="C") for name, array in arrays.items()}
    # One key, because safetensors writes several in an order that changes from run to run.
    envelope = json.dumps({"format": version, "sha256": _digest(arrays, about), "about": about})
    with replacing(path) as file:
        file.write(safetensors.numpy.save(arrays, {"fedsentry": envelope}))


def load_arrays(path: Path, version: int) -> tuple[dict[str, NDArray[Any]], str]:
    try:
        with safetensors.safe_open(path, "numpy") as file:
            envelope = json.loads((file.metadata() or {})["fedsentry"])
            check_format(path, envelope["format"], version)
            arrays = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
        if envelope["sha256"] != _digest(arrays, envelope["about"]):
            raise damaged(path, "its checksum is wrong")
    except (
        OSError,
        ValueError,
        KeyError,
        TypeError,
        AttributeError,
        RecursionError,
        safetensors.SafetensorError,
    ) as error:
        raise damaged(path, error) from None
    return arrays, envelope["about"]


def check_format(path: Path, found: object, known: int) -> None:
    if found not in range(1, known + 1):
        raise FedsentryError(
            f"{path} has format {found}, and this fedsentry reads up to format {known}. Upgrade fedsentry."
        )


def damaged(path: Path, cause: object) -> FedsentryError:
    return FedsentryError(
        f"{path} is damaged, or is not fedsentry's ({cause}). Restore a copy, or train again."
    )


def _digest(arrays: Arrays, about: str) -> str:
    digest = hashlib.sha256(about.encode())
    for name in sorted(arrays):
        digest.update(f"{name} {arrays[name].dtype} {list(arrays[name].shape)}".encode())
        digest.update(arrays[name].tobytes())
    return digest.hexdigest()
