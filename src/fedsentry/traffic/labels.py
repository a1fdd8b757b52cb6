"""Labels as they are written, to clean names, and those to the classes of a task."""

import re
import unicodedata
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass

import numpy as np
import polars as pl
from numpy.typing import NDArray

from fedsentry.errors import FedsentryError, listing, suggestion
from fedsentry.traffic import known
from fedsentry.traffic.names import LABEL_COLUMNS, key_of

MAX_CLASSES = 256
_BENIGN = re.compile(r"(flow_)?(from_)?(benign|normal|legitimate|legit)(traffic|_.*|\d+)?")
_SAYS_NO = ({"0", "1"}, {"false", "true"}, {"f", "t"}, {"no", "yes"})


@dataclass(frozen=True)
class Labels:
    names: tuple[str, ...]
    index: NDArray[np.int32]  # for each row, its place in `names`
    benign: tuple[str, ...] = ()

    def counts(self) -> dict[str, int]:
        return dict(zip(self.names, np.bincount(self.index, minlength=len(self.names)).tolist(), strict=True))


def label_column(columns: Collection[str], asked: str, source: str) -> str | None:
    if not asked:
        return next((column for column in LABEL_COLUMNS if column in columns), None)
    if key_of(asked) not in columns:
        raise FedsentryError(f"{source} has no label column {asked!r}. {suggestion(key_of(asked), columns)}")
    return key_of(asked)


def natural_order(name: str) -> list[str | int]:
    """Sorts `ward 2` before `ward 10`, in any letter case."""
    return [int(part) if n % 2 else part for n, part in enumerate(re.split(r"(\d{1,18})", name.casefold()))]


def in_order(names: Iterable[str]) -> tuple[str, ...]:
    return tuple(sorted(set(names), key=lambda name: (natural_order(name), name)))


def tidy(text: str) -> str:
    text = " ".join(unicodedata.normalize("NFC", text).split())
    # A spreadsheet or a float column writes the label 1 as 1.0.
    return re.sub(r"^(-?\d+)\.0+$", r"\1", text)


def group(written: pl.Series, most: int, what: str, is_ciciomt: bool = False) -> Labels:
    """Spellings that differ only in letter case or spaces are one name, spelt as most rows spell it."""
    counts = written.rename("text").value_counts().sort("count", "text", descending=[True, False])
    if counts.height > 4 * most:
        raise FedsentryError(
            f"There are {counts.height:,} different {what}, and the limit is {most:,}. Check the column."
        )
    spellings: dict[str, str] = {}
    name_of = {}
    for text in counts["text"]:
        name = tidy(text)
        name = cleaned[0] if is_ciciomt and (cleaned := known.clean_name(name)) else name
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
    normal = _benign_among(labels.names, benign)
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


def _benign_among(names: Sequence[str], asked: Sequence[str]) -> set[str]:
    folded = {name.casefold(): name for name in names}
    if not asked:
        if set(folded) in _SAYS_NO:
            return {folded[min(folded)]}
        return {name for name in names if _BENIGN.fullmatch(key_of(name))}
    found = set()
    for value in map(tidy, asked):
        cleaned = known.clean_name(value)
        name = folded.get((value or "benign").casefold()) or (cleaned and folded.get(cleaned[0].casefold()))
        if not name:
            raise FedsentryError(
                f"No row has the label {value!r} given with --benign. {suggestion(value, names)}"
            )
        found.add(name)
    return found
