"""One source, read as its share of a table."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

import polars as pl

from fedsentry import flows
from fedsentry.errors import FedsentryError, listing, suggestion
from fedsentry.settings import Settings
from fedsentry.traffic import known
from fedsentry.traffic.cells import Cells, as_text
from fedsentry.traffic.labels import label_column
from fedsentry.traffic.names import is_context, key_of, why_not_a_feature
from fedsentry.traffic.order import marks_of
from fedsentry.traffic.paths import stem_of
from fedsentry.traffic.slices import one_timeout, timeout_in
from fedsentry.traffic.sources import Source
from fedsentry.traffic.stream import Reading


@dataclass
class Part:
    """What one source gave."""

    source: Source
    titles: dict[str, str] = field(default_factory=dict)
    label: str | None = None
    unlabelled: int = 0  # rows that were left out
    active_timeout: float | None = None
    left_out: dict[str, str] = field(default_factory=dict)
    cells: list[Cells] = field(default_factory=list)
    texts: list[pl.DataFrame] = field(default_factory=list)  # `label` and `site`
    marks: list[pl.DataFrame] = field(default_factory=list)

    @property
    def rows(self) -> int:
        return sum(map(len, self.texts))

    @property
    def edition(self) -> int | None:
        return known.edition_of(self.titles)


def keyed(frame: pl.DataFrame) -> pl.DataFrame:
    return frame.rename({title: key_of(title) for title in frame.columns})


def read_part(source: Source, settings: Settings, reading: Reading, rules: flows.Rules | None) -> Part:
    part, site = Part(source), key_of(settings.site_column)
    for chunk in source.chunks(reading):
        if chunk.is_empty():
            continue
        part.titles |= {key_of(title): title for title in chunk.columns}
        frame = keyed(chunk)
        part.active_timeout = one_timeout(
            {f"the start of {source}": part.active_timeout, "the rest": timeout_in(frame, str(source))}
        )
        if not part.cells:
            # A capture has no label column, and may stand beside a log that has.
            asked = "" if source.is_capture else settings.label
            part.label = label_column(frame.columns, asked, str(source))
            if site and site not in frame.columns and not source.is_test:
                raise FedsentryError(
                    f"{source} has no column {settings.site_column!r} to split by. "
                    f"{suggestion(site, frame.columns)}"
                )
        labels = _labels(frame, part, rules.label(chunk) if rules else None)
        texts = (labels.replace("", "benign") if "" in settings.benign else labels).to_frame("label")
        if site:
            texts = texts.with_columns(site=_text(frame, site))
        if (blank := texts["label"] == "").any():
            if settings.unlabelled == "refuse":
                row = part.rows + int(blank.arg_true()[0]) + 1
                raise FedsentryError(
                    f"{source}: row {row} has no label. Label such rows, leave them out with "
                    "--set unlabelled=skip, or pass --benign '' if a blank means normal traffic."
                )
            frame, texts = frame.filter(~blank), texts.filter(~blank)
            part.unlabelled += int(blank.sum())
        part.left_out |= _left_out(frame.columns, part, settings)
        part.cells.append(Cells.of(frame, sorted(frame.columns - part.left_out.keys())))
        part.texts.append(texts)
        part.marks.append(marks_of(frame))
    if not part.rows:
        raise FedsentryError(
            f"{source} has no rows. Give a table with a header and at least one labelled row."
        )
    return part


def _text(frame: pl.DataFrame, column: str) -> pl.Series:
    if column not in frame.columns:
        return pl.repeat("", frame.height, dtype=pl.String, eager=True)
    series = frame[column]
    return (
        as_text(series.fill_nan(None) if series.dtype.is_float() else series).str.strip_chars().fill_null("")
    )


def _labels(frame: pl.DataFrame, part: Part, ruled: pl.Series | None) -> pl.Series:
    written = _text(frame, part.label or "") if part.label or ruled is not None else pl.Series()
    if part.label and part.active_timeout is not None:
        # Zeek's reader takes a dash as unset, but IoT-23 gives it as the detailed label of benign flows.
        written = written.replace("", "-") if "history" in frame.columns else written
    if ruled is not None:
        return ruled.fill_null(written)
    if part.label:
        return written
    name, content = part.source.file_label, part.source.content
    if not isinstance(content, Path):
        raise FedsentryError(
            f"No label column was recognised among {listing(frame.columns)}. Name it with label=."
        )
    if part.edition and known.clean_name(stem_of(content)):
        name = stem_of(content)
    return pl.repeat(name, frame.height, dtype=pl.String, eager=True)


def _left_out(columns: Sequence[str], part: Part, settings: Settings) -> dict[str, str]:
    leaks, keep = known.leaks_in(part.edition), set(map(key_of, settings.keep))
    reasons = {
        key: reason
        for key in columns
        if key not in keep and (reason := leaks.get(key) or why_not_a_feature(key))
    }
    if settings.epsilon:
        reasons |= {key: "under privacy: it sums up other rows" for key in columns if is_context(key)}
    reasons |= dict.fromkeys(map(key_of, settings.drop), "asked for with --drop")
    reasons |= {key_of(settings.site_column): "names the sites", part.label or "": "the label"}
    return {key: reason for key, reason in reasons.items() if key in columns}
