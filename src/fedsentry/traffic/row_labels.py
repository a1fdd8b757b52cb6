"""The label of each row of one source. A row's label depends on that row alone."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Self

import polars as pl

from fedsentry.errors import FedsentryError
from fedsentry.settings import Settings
from fedsentry.traffic import known
from fedsentry.traffic.cells import as_text
from fedsentry.traffic.endings import stem_of
from fedsentry.traffic.label_columns import label_column, verdict_column
from fedsentry.traffic.labels import MAX_CLASSES, MAX_SPELLINGS
from fedsentry.traffic.meanings import FLAGS, is_chosen, is_empty, is_named, is_unlabelled, tidy
from fedsentry.traffic.sources import Source


@dataclass
class RowLabels:
    """Labels one source's chunks, and keeps an account of the rows that have no label."""

    source: Source
    settings: Settings
    column: str | None
    verdicts: str | None  # a second, coarser label column
    by_name: bool  # every row has the name of its file or folder
    is_limited: bool  # a column with too many different labels is refused
    rows: int = 0
    unlabelled: Counter[str] = field(default_factory=Counter)  # rows, by what stood in place of a label
    first_blank: int | None = None  # counted from 1
    borrowed: int = 0  # rows that took their label from `verdicts`
    pairs: set[tuple[str, str]] = field(default_factory=set)  # each label with each verdict beside it

    @classmethod
    def for_columns(
        cls,
        columns: Sequence[str],
        source: Source,
        settings: Settings,
        has_rules: bool,
        is_limited: bool = True,
    ) -> Self:
        """For a source with these columns. Their names say where the labels are."""
        # A capture has no label column, and may stand beside a log that has.
        label = None if source.is_capture else label_column(columns, settings, str(source))
        verdicts = verdict_column(columns, label, settings)
        return cls(source, settings, label, verdicts, not (label or has_rules), is_limited)

    def of(self, frame: pl.DataFrame, ruled: pl.Series | None, is_flows: bool) -> pl.Series:
        """Each row's label, or null. `ruled` holds the labels that rules gave, which come first."""
        labels = self._name(frame) if self.by_name else self._written(frame, is_flows)
        if ruled is not None:
            labels = ruled.fill_null(labels)
        if "" in self.settings.benign:
            labels = labels.replace("", "benign")
        if self.verdicts and ruled is None and not self.by_name:
            labels = self._completed(labels, text_of(frame, self.verdicts))
        if "attack" in (self.column or ""):
            # To the question which attack this is, None is an answer.
            nones = [text for text in ("None", "none", "NONE") if not is_chosen(text, self.settings)]
            labels = labels.replace(nones, "benign")
        labels = self._without_unlabelled(labels)
        self.rows += len(labels)
        return labels

    def _name(self, frame: pl.DataFrame) -> pl.Series:
        name = known_name(self.source, frame.columns) or self.source.file_label
        # Data in memory has no name. It is refused once its columns can be offered instead.
        return pl.repeat(name or str(self.source), frame.height, dtype=pl.String, eager=True)

    def _written(self, frame: pl.DataFrame, is_flows: bool) -> pl.Series:
        written = text_of(frame, self.column or "")
        if self.column and is_flows and "history" in frame.columns:
            # Zeek's reader takes a dash as unset, but IoT-23 gives it as the detailed label of benign flows.
            return written.replace("", "-")
        return written

    def _completed(self, labels: pl.Series, verdicts: pl.Series) -> pl.Series:
        """Where the finer label is empty, the coarser one stands in."""
        pairs = pl.DataFrame({"label": labels, "verdict": verdicts}).unique()
        if self.is_limited and pairs.height > MAX_SPELLINGS:
            return labels
        self.pairs |= set(pairs.rows())
        empty = [each for each in pairs["label"] if is_empty(each) and not is_chosen(each, self.settings)]
        if not empty:
            return labels
        spoken = verdicts.replace_strict({each: _spoken(each) for each in pairs["verdict"]})
        borrows = labels.is_in(empty) & (spoken != "")
        self.borrowed += int(borrows.sum())
        return spoken.zip_with(borrows, labels)

    def _without_unlabelled(self, labels: pl.Series) -> pl.Series:
        spellings = labels.unique()
        if self.is_limited and len(spellings) > MAX_SPELLINGS:
            raise FedsentryError(
                f"The column {self.column} of {self.source} has {len(spellings):,} different labels or more, "
                f"and the limit is {MAX_CLASSES}. Name the label column with --label."
            )
        placeholders = [label for label in spellings if is_unlabelled(label, self.settings)]
        if not placeholders:
            return labels
        if "" in placeholders and self.first_blank is None:
            self.first_blank = self.rows + int((labels == "").arg_true()[0]) + 1
        is_placeholder = labels.is_in(placeholders)
        self.unlabelled.update(dict(labels.filter(is_placeholder).rename("label").value_counts().rows()))
        return labels.set(is_placeholder, None)


def known_name(source: Source, columns: list[str]) -> str | None:
    """The file's name, if it and the columns are those of CICIoMT2024, whose labels are its files' names."""
    if not isinstance(source.content, Path) or not known.edition_of(columns):
        return None
    name = stem_of(source.content)
    return name if known.clean_name(name) else None


def text_of(frame: pl.DataFrame, column: str) -> pl.Series:
    """A column's cells as text with no space around it. What is missing is blank."""
    if column not in frame.columns:
        return pl.repeat("", frame.height, dtype=pl.String, eager=True)
    series = frame[column]
    if series.dtype.is_float():
        series = series.fill_nan(None)
    return as_text(series).str.strip_chars().fill_null("")


def _spoken(verdict: str) -> str:
    """A verdict as a label that can stand among the names of attacks. Blank if it cannot."""
    noes, yeses = zip(*FLAGS, strict=True)
    if is_named(verdict, noes):
        return "benign"
    if is_named(verdict, yeses):
        return "attack"
    return "" if is_empty(verdict) or tidy(verdict).lstrip("-").isdecimal() else verdict
