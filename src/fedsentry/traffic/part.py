"""One source, read as its share of a table."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import chain

import polars as pl

from fedsentry import flows
from fedsentry.errors import FedsentryError, suggestion
from fedsentry.settings import Settings
from fedsentry.traffic import known
from fedsentry.traffic.cells import Cells
from fedsentry.traffic.label_columns import second_labels
from fedsentry.traffic.names import is_context, key_of, why_not_a_feature
from fedsentry.traffic.order import connection_columns, marks_of
from fedsentry.traffic.row_labels import RowLabels, text_of
from fedsentry.traffic.slices import one_timeout, timeout_in
from fedsentry.traffic.sources import Source
from fedsentry.traffic.stream import Reading


@dataclass
class Part:
    """What one source gave."""

    source: Source
    labels: RowLabels
    titles: dict[str, str] = field(default_factory=dict)
    active_timeout: float | None = None
    left_out: dict[str, str] = field(default_factory=dict)
    cells: list[Cells] = field(default_factory=list)
    texts: list[pl.DataFrame] = field(default_factory=list)  # `label` and `site`
    marks: list[pl.DataFrame] = field(default_factory=list)
    connection_columns: tuple[str, ...] = ()

    @property
    def rows(self) -> int:
        """Those that have a label."""
        return sum(map(len, self.texts))

    @property
    def edition(self) -> int | None:
        return known.edition_of(self.titles)


def keyed(frame: pl.DataFrame) -> pl.DataFrame:
    return frame.rename({title: key_of(title) for title in frame.columns})


def read_part(
    source: Source, settings: Settings, reading: Reading, rules: flows.Rules | None, by_name: bool = False
) -> Part:
    """The source's labelled rows. With `by_name`, its name labels them even if it has a label column."""
    chunks = (chunk for chunk in source.chunks(reading) if not chunk.is_empty())
    first = next(chunks, None)
    if first is None:
        raise FedsentryError(
            f"{source} has no rows. Give a table with a header and at least one labelled row."
        )
    columns = keyed(first).columns
    labels = RowLabels.for_columns(columns, source, settings, bool(rules))
    labels.by_name |= by_name
    site = key_of(settings.site_column)
    if site and site not in columns and not source.is_test:
        raise FedsentryError(
            f"{source} has no column {settings.site_column!r} to split by. {suggestion(site, columns)}"
        )
    part = Part(source, labels)
    for chunk in chain([first], chunks):
        _add(part, chunk, rules.label(chunk) if rules else None, settings)
    return part


def _add(part: Part, chunk: pl.DataFrame, ruled: pl.Series | None, settings: Settings) -> None:
    part.titles |= {key_of(title): title for title in chunk.columns}
    frame = keyed(chunk)
    name = str(part.source)
    part.active_timeout = one_timeout(
        {f"the start of {name}": part.active_timeout, "the rest": timeout_in(frame, name)}
    )
    labels = part.labels.of(frame, ruled, is_flows=part.active_timeout is not None)
    if labels.has_nulls():
        frame = frame.filter(labels.is_not_null())
    texts = labels.drop_nulls().to_frame("label")
    if settings.site_column:
        texts = texts.with_columns(site=text_of(frame, key_of(settings.site_column)))
    part.left_out |= left_out_of(frame.columns, part.labels.column, settings)
    if frame.is_empty():
        return
    part.cells.append(Cells.of(frame, sorted(frame.columns - part.left_out.keys())))
    part.texts.append(texts)
    dropped = [] if settings.as_written else [key_of(column) for column in settings.drop]
    part.marks.append(marks_of(frame, dropped))
    part.connection_columns = connection_columns(frame, dropped)


def left_out_of(columns: Sequence[str], label: str | None, settings: Settings) -> dict[str, str]:
    """The columns whose names make them no features, each with the reason."""
    reasons = {} if settings.as_written else second_labels(columns, label)
    reasons |= {key: reason for key in columns if (reason := why_not_a_feature(key))}
    reasons |= known.leaks_in(known.edition_of(columns))
    for name in settings.keep:
        reasons.pop(key_of(name), None)
    if settings.epsilon:
        reasons |= {key: "under privacy: it sums up other rows" for key in columns if is_context(key)}
    reasons |= dict.fromkeys(map(key_of, settings.drop), "asked for with --drop")
    reasons |= {key_of(settings.site_column): "names the sites", label or "": "the label"}
    return {key: reason for key, reason in reasons.items() if key in columns}
