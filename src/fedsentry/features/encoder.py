"""The shared encoder: cells to model inputs, in two steps.

`pack` gives one float32 for each column's number and one for its word; rows are stored so. `expand`
spreads those over the model's inputs, inside the compiled kernel, since the result is many times larger.
"""

from collections.abc import Iterator
from functools import cached_property
from typing import Literal, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import polars as pl
from jax import Array
from numpy.typing import NDArray
from pydantic import BaseModel, ConfigDict, Field

from fedsentry.features.grid import LARGEST
from fedsentry.features.whitening import BLOCK, mixing
from fedsentry.traffic.cells import Cells

# Below every bin, and finite, so that it is safe to compute with.
ABSENT = np.float32(-4 * LARGEST)
_MOST_DEVIATIONS = 1e4


class Feature(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False, defer_build=True)

    column: str
    edges: tuple[float, ...] = ()  # of piecewise-linear bins (Gorishniy 2022)
    centres: tuple[float, ...] = ()  # subtracted from each bin's output
    gaps: bool = False  # one more input says that the number is missing
    gap_share: float = 0
    moments: tuple[float, float] | None = None  # mean and deviation, for a z-score
    words: tuple[str, ...] = ()  # an input each
    shares: tuple[float, ...] = ()  # of the rows that carry each word, subtracted from its input

    @property
    def kind(self) -> str:
        parts = ["number"] if self.edges or self.moments else []
        if self.words:
            parts.append(f"{len(self.words)} categor{'ies' if len(self.words) > 1 else 'y'}")
        return ", ".join(parts)


class Inputs(NamedTuple):
    """With v = packed[source], an input is [v = start] if `match`, else clip((v − start)·scale).

    Its `centre` is subtracted, and each block of inputs is multiplied by its `mix`.
    """

    source: Array
    start: Array
    scale: Array
    low: Array
    high: Array
    centre: Array
    match: Array
    mix: Array | None


class Encoder(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", defer_build=True)

    encoding: Literal["bins", "zscore", "raw"]
    features: tuple[Feature, ...]
    whitening: float = Field(0, ge=0, le=0.5)

    @property
    def columns(self) -> tuple[str, ...]:
        return tuple(feature.column for feature in self.features)

    @cached_property
    def numeric(self) -> list[Feature]:
        return [feature for feature in self.features if feature.edges or feature.moments]

    @cached_property
    def worded(self) -> list[Feature]:
        return [feature for feature in self.features if feature.words]

    @property
    def width(self) -> int:
        return len(self.numeric) if self.inputs is None else len(self.inputs.source)

    @property
    def bound(self) -> float:
        """No packed number is larger."""
        return _MOST_DEVIATIONS if self.encoding == "zscore" else LARGEST

    @cached_property
    def owners(self) -> NDArray[np.float32]:
        """inputs × columns: 1 where the input comes from the column."""
        slots = [self.columns.index(feature.column) for feature in (*self.numeric, *self.worded)]
        sources = np.arange(self.width) if self.inputs is None else np.asarray(self.inputs.source)
        owners: NDArray[np.float32] = np.eye(len(self.columns), dtype=np.float32)[np.array(slots)[sources]]
        return owners

    def pack(self, cells: Cells) -> NDArray[np.float32]:
        packed = np.empty((len(cells), len(self.numeric) + len(self.worded)), np.float32)
        given, numbers = (
            cells.numbers_of([each.column for each in self.numeric]),
            packed[:, : len(self.numeric)],
        )
        if self.encoding == "bins":
            np.fmax(np.clip(given, -LARGEST, LARGEST), ABSENT, out=numbers)
        elif self.numeric:
            mean, deviation = np.array([each.moments for each in self.numeric], np.float32).T
            with np.errstate(over="ignore"):
                np.clip((given - mean) / deviation, -self.bound, self.bound, out=numbers)
            numbers[~np.isfinite(given)] = 0
        for slot, feature in enumerate(self.worded, len(self.numeric)):
            codes = cells.words_of(feature.column).cast(pl.Enum(feature.words), strict=False).to_physical()
            packed[:, slot] = codes.cast(pl.Float32).fill_null(-1).to_numpy()
        return packed

    @cached_property
    def inputs(self) -> Inputs | None:
        """None if the packed row is the model's input already."""
        if self.encoding != "bins" and not self.worded:
            return None
        rows = list(self._input_rows())
        if self.encoding == "bins":
            # Runs on other splits of the same data then share compiled kernels too.
            rows += [(0, 0, 0, 0, 0, 0, False)] * (-len(rows) % BLOCK)
        types = (np.int32, *[np.float32] * 5, np.bool_)
        arrays: list[NDArray[np.generic]] = [
            np.array(each, kind) for each, kind in zip(zip(*rows, strict=True), types, strict=True)
        ]
        source, *_, centre, match = arrays
        mix = jax.device_put(mixing(source, centre, match, self.whitening)) if self.whitening else None
        return Inputs._make([*map(jax.device_put, arrays), mix])

    def _input_rows(self) -> Iterator[tuple[int, float, float, float, float, float, bool]]:
        for slot, feature in enumerate(self.numeric):
            if feature.moments:
                yield slot, 0, 1, -LARGEST, LARGEST, 0, False
            for start, end, centre in zip(
                feature.edges[:-1], feature.edges[1:], feature.centres, strict=True
            ):
                yield slot, start, 1 / (end - start), 0, 1, centre, False
            if feature.gaps:
                yield slot, float(ABSENT), 0, 0, 0, feature.gap_share, True
        for slot, feature in enumerate(self.worded, len(self.numeric)):
            for code, share in enumerate(feature.shares or [0] * len(feature.words)):
                yield slot, code, 0, 0, 0, share, True


def expand(packed: Array, inputs: Inputs | None) -> Array:
    if inputs is None:
        return packed
    values = packed.at[..., inputs.source].get(mode="promise_in_bounds", wrap_negative_indices=False)
    ramps = jnp.clip((values - inputs.start) * inputs.scale, inputs.low, inputs.high)
    x = jnp.where(inputs.match, values == inputs.start, ramps) - inputs.centre
    if inputs.mix is None:
        return x
    return jnp.einsum("rbi,bij->rbj", x.reshape(-1, len(inputs.mix), BLOCK), inputs.mix).reshape(x.shape)
