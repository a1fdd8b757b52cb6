"""MNIST's idx files: grey images, with their labels in a file beside them."""

import gzip
import struct
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import polars as pl

from fedsentry.errors import FedsentryError
from fedsentry.traffic.stream import Stream, titled

_IMAGES_A_CHUNK = 10_000


def recognise(head: bytes) -> bool:
    return head.startswith(b"\0\0\x08\x03")


def is_label_file(path: Path) -> bool:
    return "labels-idx1" in path.name or "labels.idx1" in path.name


def read(stream: Stream) -> Iterator[pl.DataFrame]:
    """A column a pixel, scaled to lie between 0 and 1."""
    content = b"".join(iter(stream.source.read, b""))
    count, height, width = struct.unpack(">4x3I", content[:16].ljust(16, b"\0"))
    names = [f"pixel{n:04}" for n in range(min(height * width, 10_000))]
    titled(pl.DataFrame(schema=names), names)  # refuses too many columns before any image is read
    if len(content) < 16 + count * len(names):
        raise FedsentryError(f"{stream.name} is cut off before its {count:,} images end. Download it again.")
    labels = _labels(stream.file, count)
    pixels = np.frombuffer(content, np.uint8, count * len(names), 16).reshape(count, len(names))
    for start in range(0, count, _IMAGES_A_CHUNK):
        images = min(_IMAGES_A_CHUNK, count - start)
        frame = pl.from_numpy(pixels[start : start + images] / np.float32(255), names, orient="row")
        yield frame if labels is None else frame.with_columns(label=labels[start : start + images])


def _labels(images: Path, count: int) -> pl.Series | None:
    path = images.with_name(images.name.replace("images", "labels").replace("idx3", "idx1"))
    if path == images or not path.exists():
        return None
    content = path.read_bytes()
    labels = np.frombuffer(gzip.decompress(content) if path.suffix == ".gz" else content, np.uint8)[8:]
    if len(labels) != count:
        raise FedsentryError(f"{path} has {len(labels):,} labels for {count:,} images. Download it again.")
    return pl.Series(labels)
