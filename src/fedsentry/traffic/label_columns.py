"""Which column holds the labels, and which ones might if the names do not tell."""

from collections.abc import Collection, Mapping, Sequence

import numpy as np
import polars as pl

from fedsentry.errors import FedsentryError, suggestion
from fedsentry.settings import Settings
from fedsentry.traffic.cells import Cells
from fedsentry.traffic.labels import MAX_CLASSES
from fedsentry.traffic.meanings import says_benign
from fedsentry.traffic.names import LABEL_COLUMNS, is_like_a_label, is_measure, key_of

# The usual names of a column that says whether a row is an attack, beside one that says which.
_VERDICT_COLUMNS = ("label", "labels", "is_attack", "attack", "malicious", "class", "attack_label")
# What follows a label in a table's last columns is a remark on it, unless its name says otherwise.
_REMARKS = ("level", "score")
_MOST_REMARKS = 2
_SAMPLE = 20_000
_VALUES_SHOWN = 3


def label_column(columns: Collection[str], settings: Settings, source: str) -> str | None:
    """The column that the user named, or else the first with a usual name. No value is looked at."""
    if settings.label:
        asked = key_of(settings.label)
        if asked not in columns:
            raise FedsentryError(
                f"{source} has no label column {settings.label!r}. {suggestion(asked, columns)}"
            )
        return asked
    if settings.as_written:
        return _first(LABEL_COLUMNS, columns)
    offered = set(columns) - set(map(key_of, settings.drop))
    reworded = (key for usual in LABEL_COLUMNS for key in sorted(offered) if _is_reworded(key, usual))
    return _first(LABEL_COLUMNS, offered) or next(reworded, None)


def verdict_column(columns: Collection[str], label: str | None, settings: Settings) -> str | None:
    """A second, coarser label column, which can speak for the rows on which `label` is silent."""
    if not label or not is_like_a_label(label) or settings.as_written:
        return None
    return _first(_VERDICT_COLUMNS, set(columns) - {label, *map(key_of, settings.drop)})


def second_labels(columns: Sequence[str], label: str | None) -> dict[str, str]:
    """The columns whose name or place says that they speak of the label, each with that reason."""
    reasons = {key: "a second label" for key in columns if is_like_a_label(key)}
    if label in columns:
        place = columns.index(label)
        following = columns[place + 1 :]
        if len(following) <= _MOST_REMARKS < place:
            remarks = [key for key in following if key.isdecimal() or key in _REMARKS]
            reasons |= dict.fromkeys(remarks, "a second label, or a score of it: it follows the label")
    return reasons


def likely_columns(titles: Mapping[str, str], cells: Cells) -> list[str]:
    """The columns that may hold the labels, with a few of their values, likeliest first."""
    named = [title for key, title in titles.items() if is_like_a_label(key)]
    sample = cells.take(np.arange(0, len(cells), 1 + len(cells) // _SAMPLE))
    last = list(titles)[-1]
    ranked = []
    for key in sample.columns:
        if key not in titles or is_measure(key) or is_like_a_label(key):
            continue
        values = _values(sample, key)
        if not 2 <= len(values) <= min(MAX_CLASSES, len(sample) // 2):
            continue
        signs = (any(map(says_benign, values)), key == last, key in sample.words, len(values) == 2)
        if any(signs):
            ranked.append((signs, f"{titles[key]} ({_shown(values)})"))
    return named + [text for _, text in sorted(ranked, key=lambda each: each[0], reverse=True)]


def _first(names: Sequence[str], columns: Collection[str]) -> str | None:
    return next((name for name in names if name in columns), None)


def _is_reworded(key: str, usual: str) -> bool:
    """`AttackType` and `Type of attack` are `attack_type`."""
    words = [word for word in key.split("_") if word != "of"]
    return usual.replace("_", "") in ("".join(words), "".join(reversed(words)))


def _values(cells: Cells, key: str) -> list[str]:
    if key in cells.words:
        return cells.words[key].drop_nulls().unique(maintain_order=True).to_list()
    numbers = pl.Series(cells.numbers_of([key])[:, 0]).drop_nans().unique().sort()
    return [f"{number:g}" for number in numbers.head(MAX_CLASSES + 1)]


def _shown(values: Sequence[str]) -> str:
    shown = [value[:30] for value in values[:_VALUES_SHOWN]]
    return ", ".join(shown + ["..."] * (len(values) > _VALUES_SHOWN))
