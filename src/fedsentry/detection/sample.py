"""The traffic that a threshold is calibrated on, counted by score in bounded memory."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import numpy as np
import polars as pl
from numpy.typing import NDArray

from fedsentry.detection.endpoints import endpoints_of
from fedsentry.detection.scoring import Scored
from fedsentry.flows import Rules, read_rules
from fedsentry.runs.model_file import Card
from fedsentry.settings import Settings
from fedsentry.traffic.cells import as_text
from fedsentry.traffic.label_columns import label_column
from fedsentry.traffic.labels import is_attack
from fedsentry.traffic.part import keyed
from fedsentry.training.alarms import EDGES, ScoreCounts, cells_of, count_scores

# What is known of a row. Input without labels is benign on the user's word.
_BENIGN, _ATTACK, _UNKNOWN = range(3)
_HOSTS_NAMED = 5
# Beyond this many counts the rarest are dropped, so that spoofed addresses cannot fill the memory.
_MOST_HOST_COUNTS = 100_000
_ENDS = {"id.orig_h": "come from", "id.resp_h": "go to"}


@dataclass(frozen=True)
class Labelling:
    """How rows say that they are attacks."""

    column: str = ""  # if empty, it is recognised
    benign: Sequence[str] = ()  # besides the model's benign classes
    rules: Rules | None = None

    @classmethod
    def of(cls, column: str, benign: Sequence[str], rules: str | os.PathLike[str] | None) -> Self:
        """With the rules read from their file."""
        return cls(column, benign, read_rules(Path(rules)) if rules else None)

    def labels(self, frame: pl.DataFrame) -> pl.Series | None:
        """Each row's label, or None if the input has none. Rules come before the column."""
        by_key = keyed(frame)
        column = label_column(by_key.columns, Settings(label=self.column), "The input")
        written = as_text(by_key[column]) if column else None
        if self.rules is None:
            return written
        ruled = self.rules.label(frame)
        return ruled if written is None else ruled.fill_null(written)


class Sample:
    """Rows by label and score, and the hosts of those that the model flags."""

    def __init__(self, card: Card, labelling: Labelling) -> None:
        self.card = card
        self.labelling = labelling
        self._counts = np.zeros((3, len(EDGES) + 1), np.int64)
        self._hosts = pl.DataFrame(
            schema={"end": pl.String, "host": pl.String, "kind": pl.Int64, "cell": pl.Int64, "rows": pl.Int64}
        )

    @property
    def counts(self) -> ScoreCounts:
        """The rows that set the threshold."""
        counts: ScoreCounts = self._counts[self._used]
        return counts

    @property
    def attacks(self) -> ScoreCounts:
        """The rows that are labelled as attacks."""
        counts: ScoreCounts = self._counts[_ATTACK]
        return counts

    def add(self, chunk: Scored) -> None:
        """Count the chunk's rows."""
        if len(chunk):
            kinds = self._kinds(chunk.frame)
            self._counts += count_scores(chunk.scores, kinds, len(self._counts))
            self._add_hosts(chunk, kinds)

    def left_out(self) -> list[str]:
        """Say which rows do not set the threshold."""
        causes = {_ATTACK: "labelled as attacks", _UNKNOWN: "of unknown kind"}
        return [
            f"Left out {self._counts[kind].sum():,} rows {cause}."
            for kind, cause in causes.items()
            if kind != self._used and self._counts[kind].any()
        ]

    def suspects(self, score: float) -> list[str]:
        """Name the hosts with the most rows that reach `score` among `counts`, if the input has hosts."""
        high = self._hosts.filter(
            pl.col("kind") == self._used, pl.col("cell") > int(EDGES.searchsorted(score))
        )
        parts = []
        for end, word in _ENDS.items():
            hosts = high.filter(end=end).group_by("host").agg(pl.sum("rows"))
            most = hosts.sort("rows", "host", descending=[True, False]).head(_HOSTS_NAMED)
            named = ", ".join(f"{host} ({rows:,})" for host, rows in most.iter_rows())
            if named:
                parts.append(f"{word} {named}{' and others' if hosts.height > most.height else ''}")
        return [f"The rows that look hostile {'; they '.join(parts)}."] if parts else []

    @property
    def _used(self) -> int:
        # Where labels name only the attacks, or nothing, the rest is what the user gave as benign.
        return _BENIGN if self._counts[_BENIGN].any() else _UNKNOWN

    def _kinds(self, frame: pl.DataFrame) -> NDArray[np.int64]:
        labels = self.labelling.labels(frame)
        if labels is None:
            return np.full(frame.height, _BENIGN)
        verdicts = is_attack(labels, (*self.card.benign, *self.labelling.benign))
        return verdicts.cast(pl.Int64).fill_null(_UNKNOWN).to_numpy()

    def _add_hosts(self, chunk: Scored, kinds: NDArray[np.int64]) -> None:
        rows = np.flatnonzero(chunk.flagged & (kinds != _ATTACK))
        if not len(rows):
            return
        flagged = pl.DataFrame({"kind": kinds[rows], "cell": cells_of(chunk.scores[rows])})
        by_end = (
            flagged.with_columns(endpoints_of(keyed(chunk.frame), rows))
            .unpivot(list(_ENDS), index=["kind", "cell"], variable_name="end", value_name="host")
            .drop_nulls()
            .with_columns(rows=pl.lit(1, pl.Int64))
        )
        self._hosts = (
            pl.concat([self._hosts, by_end], how="diagonal")
            .group_by(pl.exclude("rows"))
            .agg(pl.sum("rows"))
            .top_k(_MOST_HOST_COUNTS, by="rows")
        )
