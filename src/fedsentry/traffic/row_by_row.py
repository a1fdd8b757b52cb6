"""A real site's table for a private job: what becomes of a row depends on that row alone.

The usual reading guesses from whole columns, and stops at a row that it cannot use. Either would let one
row decide what the site sends. Here only the files' names and layout decide, and such a row is left out.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import polars as pl
from numpy.typing import NDArray

from fedsentry import flows
from fedsentry.errors import FedsentryError
from fedsentry.settings import Settings
from fedsentry.traffic import known
from fedsentry.traffic.cells import Cells
from fedsentry.traffic.file_labels import file_labels
from fedsentry.traffic.formats import is_json_table
from fedsentry.traffic.labels import Labels, in_order, is_attack
from fedsentry.traffic.meanings import FLAGS, clean, is_benign, is_named
from fedsentry.traffic.names import LABEL_COLUMNS, key_of
from fedsentry.traffic.part import keyed, left_out_of
from fedsentry.traffic.pile import Pile
from fedsentry.traffic.row_labels import RowLabels, text_of
from fedsentry.traffic.slices import one_timeout, timeout_for_captures, timeout_in
from fedsentry.traffic.sources import Source, captures_last
from fedsentry.traffic.stream import Reading


@dataclass(frozen=True)
class PrivateTable:
    """The rows that have a class. Each spelling of a label is a class of its own."""

    cells: Cells
    classes: Labels
    is_test: NDArray[np.bool_]
    left_out: dict[str, str]  # a column's key, to the reason
    active_timeout: float | None
    by_name: bool  # some labels are the names of files or folders
    rows_without_class: int


def read_row_by_row(sources: Sequence[Source], settings: Settings, tally: flows.Tally) -> PrivateTable:
    """Read the sources. Bad lines are counted in `tally`."""
    reading = Reading({key_of(settings.label), *LABEL_COLUMNS}, settings.header, strict=False, tally=tally)
    rules = flows.read_rules(settings.rules) if settings.rules else None
    timeouts: dict[str, float | None] = {}
    left_out: dict[str, str] = {}
    chunks: list[Cells] = []
    classes: list[pl.Series] = []
    is_test: list[bool] = []
    by_name = False
    unclassed = 0
    for _, source in captures_last(file_labels(sources, settings).sources):
        _require_listed_columns(source)
        reading.active_timeout = timeout_for_captures(settings.active_timeout, timeouts.values())
        for chunk in source.chunks(reading):
            if not chunk.width:
                continue
            frame = keyed(chunk)
            timeout = timeout_in(frame, str(source))
            timeouts[str(source)] = timeouts.get(str(source)) if timeout is None else timeout
            labeller = RowLabels.for_columns(frame.columns, source, settings, bool(rules), is_limited=False)
            by_name |= labeller.by_name
            found = _classes(frame, labeller, rules.label(chunk) if rules else None, timeout is not None)
            unclassed += found.null_count()
            left_out |= left_out_of(frame.columns, labeller.column, settings)
            chunks.append(
                Cells.of(frame.filter(found.is_not_null()), sorted(frame.columns - left_out.keys()))
            )
            classes.append(found.drop_nulls())
            is_test.append(source.is_test)
    shared = set.intersection(*(set(each.columns) for each in chunks)) if chunks else set()
    columns = sorted(shared - left_out.keys())
    if not columns:
        raise FedsentryError(
            "The files have no column in common to learn from. Give files from one exporter."
        )
    is_test_row = np.repeat(is_test, list(map(len, chunks)))
    pile = Pile(columns)
    pile.add(chunks)
    return PrivateTable(
        cells=pile.cells(columns),
        classes=_indexed(pl.concat(classes), settings),
        is_test=is_test_row,
        left_out=left_out,
        active_timeout=one_timeout(timeouts),
        by_name=by_name,
        rows_without_class=unclassed,
    )


def _require_listed_columns(source: Source) -> None:
    if is_json_table(source.content):
        raise FedsentryError(
            f"{source} is JSON lines, in which a single row can add a column, and the columns are told to "
            "the coordinator. For private jobs, save it as CSV or Parquet."
        )


def _classes(frame: pl.DataFrame, labeller: RowLabels, ruled: pl.Series | None, is_flows: bool) -> pl.Series:
    """Each row's class, or null."""
    settings = labeller.settings
    labels = labeller.of(frame, ruled, is_flows)
    if labeller.verdicts and ruled is None and not labeller.by_name and not settings.benign:
        # A label such as `Dropbox` is benign on the rows where a second label column says so.
        is_cleared = is_attack(labels, ()) & ~is_attack(text_of(frame, labeller.verdicts), ())
        labels = labels.set(is_cleared.fill_null(False), "benign")
    is_ciciomt = bool(known.edition_of(frame.columns))
    written = labels.drop_nulls().unique()
    found = pl.Series([_class_of(label, settings, is_ciciomt) for label in written], dtype=pl.String)
    return labels.replace_strict(written, found, default=None, return_dtype=pl.String)


def _class_of(label: str, settings: Settings, is_ciciomt: bool) -> str | None:
    name = clean(label, is_ciciomt)
    if settings.task == "binary":
        noes = [] if any(settings.benign) else [no for no, _ in FLAGS]
        return "benign" if _is_benign(name, settings) or is_named(name, noes) else "attack"
    if settings.task == "category":
        return name if name in known.CATEGORIES.values() else known.CATEGORIES.get(name)
    return name


def _is_benign(name: str, settings: Settings) -> bool:
    return is_benign(name, [each for each in settings.benign if each])


def _indexed(classes: pl.Series, settings: Settings) -> Labels:
    names = in_order(classes.unique())
    index = classes.cast(pl.Enum(names)).to_physical().cast(pl.Int32).to_numpy()
    if settings.task == "attack":
        return Labels(names, index, tuple(name for name in names if _is_benign(name, settings)))
    return Labels(names, index, tuple(name for name in names if name.casefold() == "benign"))
