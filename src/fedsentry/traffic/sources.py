"""Whatever a user passes as data, as named sources of frames."""

import io
import os
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from fedsentry import flows
from fedsentry.errors import FedsentryError
from fedsentry.traffic.formats import kind_of_flows, read_file, read_stream
from fedsentry.traffic.paths import find_files
from fedsentry.traffic.places import places_of
from fedsentry.traffic.stream import Reading, flattened

# Paths; a binary stream; a Polars or pandas frame; an array x or a pair (x, y); or a mapping from site name
# to any of these.
Data = Any

_ROWS_A_CHUNK = 1 << 18


@dataclass(frozen=True)
class Source:
    name: str  # the site that it makes under `--split file`
    content: Path | pl.DataFrame | flows.Stream
    file_label: str = ""  # its label, if it has no label column
    is_test: bool = False

    def __str__(self) -> str:
        return str(self.content) if isinstance(self.content, Path) else self.name

    @cached_property
    def kind_of_flows(self) -> str | None:
        return kind_of_flows(self.content) if isinstance(self.content, Path) else None

    @property
    def is_capture(self) -> bool:
        return self.kind_of_flows == "capture"

    def chunks(self, reading: Reading) -> Iterator[pl.DataFrame]:
        if isinstance(self.content, Path):
            return read_file(self.content, reading)
        if isinstance(self.content, pl.DataFrame):
            return (
                flattened(self.content).iter_slices(_ROWS_A_CHUNK)
                if self.content.height
                else iter([flattened(self.content)])
            )
        return read_stream(self.content, self.name, reading)


def paths_in(data: Data) -> tuple[str, ...]:
    """The paths, if `data` is nothing else."""
    given = data if isinstance(data, list | tuple) else [data]
    return tuple(map(os.fspath, given)) if all(isinstance(each, str | os.PathLike) for each in given) else ()


def sources_of(data: Data, tally: flows.Tally | None = None) -> list[Source]:
    if paths := paths_in(data):
        return _files(find_files(paths, tally))
    if isinstance(data, io.BufferedIOBase):
        return [Source(str(getattr(data, "name", "the stream")), data)]
    if isinstance(data, Mapping):
        return [
            replace(source, name=str(site))
            for site, each in data.items()
            for source in sources_of(each, tally)
        ]
    return [Source("the data", _frame(data))]


def labelled_sources(data: Data, test: Data, tally: flows.Tally) -> list[Source]:
    """The sources of `data` and then of `test`. With no `test`, a download's own test folder is used."""
    if test is None or (isinstance(test, list | tuple) and not test):
        return sources_of(data, tally)
    if not (paths_in(data) and paths_in(test)):
        train = [replace(source, is_test=False) for source in sources_of(data, tally)]
        return train + [replace(source, is_test=True) for source in sources_of(test, tally)]
    test_files = find_files(paths_in(test), tally)
    held = {file.resolve() for file in test_files}
    train_files = [file for file in find_files(paths_in(data), tally) if file.resolve() not in held]
    if not train_files:
        raise FedsentryError(
            "Every training file is also a test file. Leave out --test to hold back a share."
        )
    sources = _files(train_files + test_files)
    return [replace(source, is_test=n >= len(train_files)) for n, source in enumerate(sources)]


def captures_last(sources: Sequence[Source]) -> list[tuple[int, Source]]:
    """With their places. A capture can be cut to match the other inputs, once those are known."""
    return sorted(enumerate(sources), key=lambda each: each[1].is_capture)


def _files(files: Sequence[Path]) -> list[Source]:
    return [
        Source(place.name, file, place.label, place.is_test)
        for file, place in zip(files, places_of(files), strict=True)
    ]


def _frame(data: Data) -> pl.DataFrame:
    if isinstance(data, pl.DataFrame | pl.LazyFrame):
        return data.lazy().collect()
    if hasattr(data, "iloc") and hasattr(data, "columns"):
        # Column by column, as pl.from_pandas would need pyarrow.
        frame = pl.DataFrame([_from_pandas(data.iloc[:, n]).alias(str(n)) for n in range(data.shape[1])])
        return frame.rename(dict(zip(frame.columns, map(str, data.columns), strict=True)))
    if isinstance(data, tuple) and len(data) == 2:
        frame, labels = _frame(data[0]), pl.Series(np.asarray(data[1]).astype(str))
        if labels.dtype.is_nested() or len(labels) != frame.height:
            raise FedsentryError(f"y must hold one label for each of the {frame.height:,} rows of x.")
        return frame.with_columns(label=labels)
    if hasattr(data, "__array__") and np.ndim(data) > 1 and np.asarray(data).dtype.kind in "biuf":
        rows = np.asarray(data, np.float32).reshape(len(data), int(np.prod(data.shape[1:])))
        return pl.from_numpy(rows, [f"x{n:04}" for n in range(rows.shape[1])], orient="row")
    raise FedsentryError(
        f"Cannot read a {type(data).__name__} as data. Give paths, a frame, a pair of arrays (x, y), "
        "or a dict of these by site."
    )


def _from_pandas(column: Any) -> pl.Series:
    if isinstance(column.dtype, np.dtype) and column.dtype.kind != "O":
        return pl.Series(column.to_numpy())
    cells = column.to_numpy(object, na_value=None)
    return pl.Series([None if cell is None else str(cell) for cell in cells], dtype=pl.String)
