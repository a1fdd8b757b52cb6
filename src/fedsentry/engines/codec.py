"""Dataclasses as bytes: the length of a JSON tree, the tree, and the arrays that it points into.

The bytes never name a type. The reader says what it expects, and anything else is `MalformedError`.
"""

import json
import math
from dataclasses import fields, is_dataclass
from functools import cache
from types import NoneType, UnionType
from typing import Any, Literal, TypeVar, Union, get_args, get_origin, get_type_hints

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel

Value = TypeVar("Value")

MOST_BYTES = 1 << 28
_DTYPES = ("<f4", "<f8", "<i4", "<i8")
_MOST_AXES = 4
# A whole number up to this is exact as a float, and a thousand of them add up within int64.
_LARGEST = 2**53
_hints = cache(get_type_hints)


class MalformedError(Exception):
    """The bytes are not what was expected. It quotes none of them."""


def encode(value: object) -> bytes:
    """A dataclass, or any value that one may hold, as bytes."""
    blobs = bytearray()
    tree = json.dumps(_tree(value, blobs), separators=(",", ":")).encode()
    return b"".join([len(tree).to_bytes(4), tree, blobs])


def decode(kind: type[Value], data: bytes, most: float = MOST_BYTES) -> Value:
    """`most` bounds the bytes of the arrays once they are unpacked, and a quarter of it those of the tree."""
    end = 4 + int.from_bytes(data[:4])
    # As Python's objects, a tree takes up to some twenty times its bytes.
    if most / 4 < end <= len(data):
        raise MalformedError(f"larger than {most / 4 / 2**20:g} MB without its arrays")
    try:
        value: Value = _Reader(memoryview(data)[end:], most).read(kind, json.loads(data[4:end]))
    except (ValueError, TypeError, LookupError, OverflowError, RecursionError):
        raise MalformedError(f"not a well-formed {kind.__name__}") from None
    return value


def _tree(value: Any, blobs: bytearray) -> Any:
    match value:
        case np.ndarray():
            return _array_tree(value, blobs)
        case np.generic():
            return value.item()
        case bytes():
            blobs += value
            return [len(blobs) - len(value), len(blobs)]
        case BaseModel():
            return value.model_dump(mode="json")
        case dict():
            return [[key, _tree(each, blobs)] for key, each in value.items()]
        case list() | tuple():
            return [_tree(each, blobs) for each in value]
    if is_dataclass(value):
        return {field.name: _tree(getattr(value, field.name), blobs) for field in fields(value)}
    return value


def _array_tree(array: NDArray[Any], blobs: bytearray) -> list[Any]:
    """Zeros are left out where a bit mask takes less room than they do."""
    flat = array.astype(array.dtype.newbyteorder("<"), copy=False).ravel()
    given = flat != 0
    sparse = 8 * flat.itemsize * (flat.size - np.count_nonzero(given)) > flat.size
    mask, values = (np.packbits(given).tobytes(), flat[given]) if sparse else (b"", flat)
    return [flat.dtype.str, array.shape, _tree(mask, blobs), _tree(values.tobytes(), blobs)]


class _Reader:
    def __init__(self, blobs: memoryview, room: float) -> None:
        self.blobs = blobs
        self.room = room
        self.place = 0  # where the next blob starts

    def read(self, kind: Any, tree: Any) -> Any:
        origin, arguments = get_origin(kind) or kind, get_args(kind)
        origin = get_origin(getattr(origin, "__value__", None)) or origin  # a `type` alias, such as NDArray
        if origin is Any:
            return tree
        if origin in (Union, UnionType):
            (other,) = (each for each in arguments if each is not NoneType)
            return None if tree is None and NoneType in arguments else self.read(other, tree)
        if origin is Literal:
            return arguments[arguments.index(tree)]
        if origin is np.ndarray:
            return self._array(*_exactly(list, tree))
        if origin is bytes:
            return bytes(self._blob(tree))
        if origin is dict:
            return dict(self.read(tuple[*arguments], pair) for pair in _exactly(list, tree))  # type: ignore[valid-type]
        if origin in (tuple, list):
            kinds = arguments[:1] * len(tree) if origin is list or ... in arguments else arguments
            return origin(self.read(*each) for each in zip(kinds, _exactly(list, tree), strict=True))
        if is_dataclass(origin):
            hints = _hints(kind)
            return kind(**{name: self.read(hints[name], each) for name, each in _exactly(dict, tree).items()})
        if issubclass(origin, BaseModel):
            return origin.model_validate(tree)
        return _scalar(kind, tree)

    def _blob(self, tree: Any) -> memoryview:
        """Blobs follow one another, so that a few bytes cannot be unpacked many times over."""
        start, end = self.read(tuple[int, int], tree)
        if not self.place == start <= end <= len(self.blobs):
            raise ValueError
        self.place = end
        return self.blobs[start:end]

    def _array(self, dtype: str, shape: Any, mask: Any, values: Any) -> NDArray[Any]:
        """Nothing is allocated before the message is known to hold a bit or a value for each place."""
        if dtype not in _DTYPES or len(shape) > _MOST_AXES:
            raise ValueError
        shape = self.read(tuple[int, ...], shape)
        size = math.prod(shape)
        self.room -= size * np.dtype(dtype).itemsize
        if self.room < 0 or min(shape, default=0) < 0:
            raise ValueError
        bits = np.frombuffer(self._blob(mask), np.uint8)
        given = np.frombuffer(self._blob(values), dtype)
        if not len(bits):
            return given.reshape(shape).copy()
        if len(bits) != math.ceil(size / 8):
            raise ValueError
        is_given = np.unpackbits(bits, count=size).view(np.bool_)
        if np.count_nonzero(is_given) != len(given):
            raise ValueError
        flat = np.zeros(size, dtype)
        flat[is_given] = given
        return flat.reshape(shape)


def _scalar(kind: type, tree: Any) -> Any:
    if kind is float and type(tree) is int:
        return float(tree)
    if kind is int and abs(tree) > _LARGEST:
        raise ValueError
    if kind is str:
        _exactly(str, tree).encode()  # JSON can spell half a character, which no file could hold
    return _exactly(kind, tree)


def _exactly(kind: type, tree: Any) -> Any:
    if type(tree) is not kind:
        raise TypeError
    return tree
