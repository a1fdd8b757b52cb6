"""MNIST's idx files: grey images, with their labels in a file beside them."""

import struct
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import polars as pl

from fedsentry.errors import FedsentryError
from fedsentry.flows import Blocks
from fedsentry.traffic.archives import is_file
from fedsentry.traffic.stream import Stream, check_width
from fedsentry.traffic.unpacking import opened

MOST_IMAGES = 10_000_000
_IMAGES_A_CHUNK = 10_000
_PIXELS_A_CHUNK = 1 << 23


def recognise(head: bytes) -> bool:
    return head.startswith(b"\0\0\x08\x03")


def label_file_of(images: Path) -> Path:
    """Where the labels of these images would be."""
    return images.with_name(images.name.replace("images", "labels").replace("idx3", "idx1"))


def is_label_file(path: Path) -> bool:
    return "labels-idx1" in path.name or "labels.idx1" in path.name


def read(stream: Stream) -> Iterator[pl.DataFrame]:
    """A column a pixel, scaled to lie between 0 and 1."""
    count, height, width = struct.unpack(">4x3I", _take(stream.source, 16).ljust(16, b"\0"))
    check_width(height * width, stream.name)
    if count > MOST_IMAGES:
        raise FedsentryError(f"{stream.name} has {count:,} images, and the limit is {MOST_IMAGES:,}.")
    if not height * width:
        raise FedsentryError(f"{stream.name} has images of no size. Download it again.")
    names = [f"pixel{n:04}" for n in range(height * width)]
    labels = _labels(stream, count)
    step = min(_IMAGES_A_CHUNK, _PIXELS_A_CHUNK // len(names))
    for start in range(0, count, step):
        images = min(step, count - start)
        pixels = np.frombuffer(_take(stream.source, images * len(names)), np.uint8)
        if len(pixels) < images * len(names):
            raise FedsentryError(
                f"{stream.name} is cut off before its {count:,} images end. Download it again."
            )
        frame = pl.from_numpy(pixels.reshape(images, -1) / np.float32(255), names, orient="row")
        yield frame if labels is None else frame.with_columns(label=labels[start : start + images])
    if stream.source.read(1):
        raise FedsentryError(f"{stream.name} goes on after its {count:,} images end. Download it again.")


def _take(source: Blocks, size: int) -> bytes:
    data = bytearray()
    while len(data) < size and (block := source.read(size - len(data))):
        data += block
    return bytes(data)


def _labels(stream: Stream, count: int) -> pl.Series | None:
    path = label_file_of(stream.path) if stream.path else None
    if path is None or path == stream.path or not is_file(path):
        return None
    with opened(path, str(path), stream.reading) as input_:
        labels = np.frombuffer(_take(input_.source, 8 + count + 1), np.uint8)[8:]
    if len(labels) != count:
        raise FedsentryError(f"{path} has not one label for each of {count:,} images. Download it again.")
    return pl.Series(labels)
