"""Columns that give the label away, told by their values: identifiers and second labels.

These checks look at all the rows that they are given, so a private site runs none on its rows.
"""

from typing import TypeVar

import numpy as np
import polars as pl
from numpy.typing import NDArray

from fedsentry.features.grid import LEAST_ROWS
from fedsentry.traffic.cells import Cells
from fedsentry.traffic.meanings import says_benign
from fedsentry.traffic.names import is_measure

Value = TypeVar("Value", bound=np.generic)

_SAMPLE = 2_000
_COARSE_SAMPLE = 100
_FEW_VALUES = 64
# A column's word for benign must agree with the label on this share of the benign rows and of the attacks.
_AGREEMENT = 0.9
_RISING = 0.9
_PROTOCOLS = frozenset({"tcp", "udp", "icmp", "arp"})
_LOOKS = {
    "address": (
        r"^(\d{1,3}(\.\d{1,3}){3}([:.-].*)?|[0-9a-f]{2}([:-][0-9a-f]{2}){5}|[0-9a-f:]*::[0-9a-f:.]*|"
        r"([0-9a-f]{1,4}:){7}[0-9a-f]{1,4})$"
    ),
    "time": r"^(\d{4}[-/.]\d\d?[-/.]\d\d?|\d\d?[-/.]\d\d?[-/.]\d{4}|\d\d?:\d\d:\d\d)",
}
# From the year 2000 to 2040, in seconds.
_EPOCH = (9.4e8, 2.2e9)


def looks_in(cells: Cells) -> dict[str, str | None]:
    """For each column, whether its values look like an address, a time or a row number."""
    spread = _spread(cells.numbers)
    lowest = np.fmin.reduce(spread, axis=0)
    highest = np.fmax.reduce(spread, axis=0)
    units = (1, 1e3, 1e6, 1e9)
    is_epoch = np.any(
        [(lowest >= _EPOCH[0] * unit) & (highest <= _EPOCH[1] * unit) for unit in units], axis=0
    )
    # A counter that starts again rises from row to row, and a coarse clock only over many rows.
    rises = _rises(cells.numbers[:_SAMPLE]) | _rises(spread) | _rises(_spread(spread, _COARSE_SAMPLE))
    looks = {}
    for n, name in enumerate(cells.columns):
        looks[name] = "time" if is_epoch[n] else "row number" if rises[n] else None
    for name, words in cells.words.items():
        present = words.drop_nulls()
        if len(present) >= LEAST_ROWS:
            looks[name] = looks_of(present.gather_every(1 + len(present) // _SAMPLE)) or looks[name]
    return looks


def looks_of(words: pl.Series) -> str | None:
    """`address` or `time`, if most of the words are."""
    return next(
        (kind for kind, pattern in _LOOKS.items() if 2 * words.str.contains(pattern).sum() > len(words)), None
    )


def second_labels_in(
    cells: Cells, benign: NDArray[np.bool_], classes: NDArray[np.generic]
) -> dict[str, bool | None]:
    """For each column, whether it restates the label. None if these rows cannot tell.

    A protocol, a port or a size is no second label, however well it parts the classes.
    """
    ruled_out = _ruled_out(cells.numbers, benign, classes)
    verdicts: dict[str, bool | None] = {}
    for n, name in enumerate(cells.columns):
        words = cells.words.get(name)
        if words is not None and _calls_benign_rows_benign(words, benign):
            verdicts[name] = None if benign.all() else True
        elif is_measure(name):
            verdicts[name] = False
        elif words is not None:
            verdicts[name] = _words_restate(words, cells.numbers[:, n], benign, classes)
        elif ruled_out[n]:
            verdicts[name] = False if benign.any() else None
        else:
            verdicts[name] = _restates(cells.numbers[:, n], benign, classes)
    return verdicts


def _spread(rows: NDArray[Value], most: int = _SAMPLE) -> NDArray[Value]:
    return rows[:: 1 + len(rows) // most]


def _rises(numbers: NDArray[np.float32]) -> NDArray[np.bool_]:
    rising: NDArray[np.bool_] = (numbers[1:] > numbers[:-1]).sum(axis=0) >= _RISING * max(len(numbers) - 1, 1)
    return rising


def _ruled_out(
    numbers: NDArray[np.float32], benign: NDArray[np.bool_], classes: NDArray[np.generic]
) -> NDArray[np.bool_]:
    """A quick look at all columns at once. A second label has one value on the rows of a benign class.

    Where none is benign, it has one on the rows of each class, and not the same for all.
    """
    rows = _spread(np.flatnonzero(benign) if benign.any() else np.arange(len(benign)))
    sample = numbers[rows]
    _, first_of_class, class_of = np.unique(classes[rows], return_index=True, return_inverse=True)
    usual = sample[first_of_class[class_of]]
    varies_in_a_class = ((sample < usual) | (sample > usual)).any(axis=0)
    is_constant = (sample == sample[0]).all(axis=0)
    return np.asarray(varies_in_a_class if benign.any() else varies_in_a_class | is_constant)


def _calls_benign_rows_benign(words: pl.Series, benign: NDArray[np.bool_]) -> bool:
    """Whether it has a word such as `normal` on nearly all the benign rows, and on nearly no other."""
    sample = words.gather(_spread(np.flatnonzero(benign))).drop_nulls()
    common = sample.rename("word").value_counts().top_k(_FEW_VALUES, by="count")["word"]
    benign_words = [word for word in common if says_benign(word)]
    if not benign_words:
        return False
    agrees = words.is_in(benign_words).fill_null(False).to_numpy() == benign
    return all(agrees[rows].sum() >= _AGREEMENT * rows.sum() for rows in (benign, ~benign))


def _words_restate(
    words: pl.Series, numbers: NDArray[np.float32], benign: NDArray[np.bool_], classes: NDArray[np.generic]
) -> bool | None:
    distinct = words.unique()
    if len(distinct) > 2 * _FEW_VALUES or distinct.is_in(_PROTOCOLS).any():
        return False
    codes = words.cast(pl.Enum(distinct.drop_nulls())).to_physical().fill_null(len(distinct)).to_numpy()
    # A cell holds a word or a number, so this tells all values apart.
    number_codes = np.unique(numbers, return_inverse=True)[1] if words.has_nulls() else 0
    return _restates(codes + (len(distinct) + 1) * np.int64(number_codes), benign, classes)


def _restates(
    values: NDArray[np.generic], benign: NDArray[np.bool_], classes: NDArray[np.generic]
) -> bool | None:
    """A second label has few values: one for each class, or one for all benign rows, which no attack has."""
    distinct = np.unique(values)
    if len(distinct) > _FEW_VALUES + 1:
        return False
    codes = distinct.searchsorted(values)
    pairs = np.count_nonzero(np.bincount(classes.astype(np.intp) * len(distinct) + codes))
    if pairs == len(distinct) == np.count_nonzero(np.bincount(classes)) > 2 and len(values) >= 2 * LEAST_ROWS:
        return True
    normal = np.bincount(codes[benign], minlength=len(distinct)) > 0
    if normal.sum() > 1 or normal[codes[~benign]].any():
        return False
    return True if min(benign.sum(), (~benign).sum()) >= LEAST_ROWS else None
