"""Labels as they are written, to clean names, and those to the classes of a task."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np
import polars as pl
from numpy.typing import NDArray

from fedsentry.errors import FedsentryError, listing, suggestion
from fedsentry.traffic import known
from fedsentry.traffic.cells import as_text
from fedsentry.traffic.meanings import FLAGS, clean, is_benign, is_named, says_benign, says_nothing, tidy

MAX_CLASSES = 256
_SPELLINGS_A_NAME = 4
MAX_SPELLINGS = _SPELLINGS_A_NAME * MAX_CLASSES


@dataclass(frozen=True)
class Labels:
    """Each row's label or class, and which of those are known to be benign."""

    names: tuple[str, ...]
    index: NDArray[np.int32]  # for each row, its place in `names`
    benign: tuple[str, ...] = ()

    def counts(self) -> dict[str, int]:
        return dict(zip(self.names, np.bincount(self.index, minlength=len(self.names)).tolist(), strict=True))


def natural_order(name: str) -> list[str | int]:
    """Sorts `ward 2` before `ward 10`, in any letter case."""
    return [int(part) if n % 2 else part for n, part in enumerate(re.split(r"(\d{1,18})", name.casefold()))]


def in_order(names: Iterable[str]) -> tuple[str, ...]:
    return tuple(sorted(set(names), key=lambda name: (natural_order(name), name)))


def group(written: pl.Series, most: int, what: str, is_ciciomt: bool = False) -> Labels:
    """Spellings that differ only in letter case or spaces are one name, spelt as most rows spell it."""
    counts = written.rename("text").value_counts().sort("count", "text", descending=[True, False])
    if counts.height > _SPELLINGS_A_NAME * most:
        raise FedsentryError(
            f"There are {counts.height:,} different {what}, and the limit is {most:,}. Check the column."
        )
    spellings: dict[str, str] = {}
    name_of = {}
    for text in counts["text"]:
        name = clean(text, is_ciciomt)
        name_of[text] = spellings.setdefault(name.casefold(), name)
    names = in_order(spellings.values())
    if len(names) > most:
        raise FedsentryError(
            f"There are {len(names):,} different {what}, and the limit is {most:,}. Check the column."
        )
    place = {name: n for n, name in enumerate(names)}
    index = written.replace_strict(
        {text: place[name] for text, name in name_of.items()}, return_dtype=pl.Int32
    )
    return Labels(names, index.to_numpy())


def classes_for(labels: Labels, task: str, benign: Sequence[str]) -> Labels:
    """The classes of `task`, with those that are benign."""
    _check_named(labels.names, benign)
    normal = {*benign_among(labels.names, benign), *labels.benign}
    if task == "binary":
        if not normal:
            raise FedsentryError(
                "--task binary needs to know what is benign. "
                f"Pass --benign with one of: {listing(labels.names)}."
            )
        classes = ["benign" if name in normal else "attack" for name in labels.names]
    elif task == "category":
        if others := [
            name
            for name in labels.names
            if name not in known.CATEGORIES and name not in known.CATEGORIES.values()
        ]:
            raise FedsentryError(
                "--task category knows the categories of CICIoMT2024 only, and not those of "
                f"{listing(others, 3)}. "
                "Name a column of categories with --label."
            )
        classes = [known.CATEGORIES.get(name, name) for name in labels.names]
    else:
        classes = list(labels.names)
    names = in_order(classes)
    place = np.array([names.index(name) for name in classes], np.int32)
    harmless = {name for name, label in zip(classes, labels.names, strict=True) if label in normal}
    return Labels(names, place[labels.index], tuple(name for name in names if name in harmless))


def is_attack(written: pl.Series, benign: Sequence[str]) -> pl.Series:
    """For each label as written: true for an attack, false for benign traffic, null for no label.

    `benign` names a model's benign classes. Labels that say so themselves are benign too, and so is 0,
    unless the model has another number for it.
    """
    texts = as_text(written)
    is_numbered = any(name.isdecimal() or any(name.casefold() in pair for pair in FLAGS) for name in benign)
    noes = () if is_numbered else [no for no, _ in FLAGS]

    def verdict(label: str) -> bool | None:
        if says_benign(label) or is_named(label, (*benign, *noes)):
            return False
        return None if says_nothing(label) else True

    labels = texts.drop_nulls().unique()
    verdicts = pl.Series([verdict(label) for label in labels], dtype=pl.Boolean)
    return texts.replace_strict(labels, verdicts, default=None, return_dtype=pl.Boolean)


def benign_among(names: Sequence[str], asked: Sequence[str]) -> set[str]:
    """Those of a column's labels that are benign."""
    # Rows with a blank label were given this one as they were read.
    asked = [name for name in asked if name]
    return {name for name in names if is_benign(name, asked)} or _no_among_flags(names)


def _no_among_flags(names: Sequence[str]) -> set[str]:
    """In a column of nothing but 0 and 1, or no and yes, the first is benign. This looks at every row."""
    spelt = {tidy(name).casefold() for name in names}
    noes = [no for no, yes in FLAGS if spelt <= {no, yes}]
    return {name for name in names if is_named(name, noes)}


def _check_named(names: Sequence[str], asked: Sequence[str]) -> None:
    for value in asked:
        if not any(is_named(name, [value or "benign"]) for name in names):
            raise FedsentryError(
                f"No row has the label {value!r} given with --benign. {suggestion(value, names)}"
            )
