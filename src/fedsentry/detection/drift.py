"""Columns that are empty, or far from what the model was trained on. Either can make it blind.

A flood is many rows of few kinds, and a broken column is wrong in every kind. So shares are taken over
kinds of row: rows whose numbers are of the same size and whose words are the same count once.
"""

import time
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from fedsentry.errors import listing
from fedsentry.features.encoder import Encoder
from fedsentry.features.profile import COMMON, Profile
from fedsentry.traffic.cells import Cells
from fedsentry.traffic.names import is_context

# A sensor's columns may break after months, so it judges each stretch of this long by itself.
STRETCH_SECONDS = 600
LEAST_KINDS = 10
# A change of unit moves both ends of a range, and a flood only adds to one. So a column is far if this
# share of its numbers lie well beyond one end, and hardly any are left at the other.
_MANY = 0.2
_HARDLY_ANY = 0.01
# A common cell is missed once chance would explain its absence less often than this.
_CHANCE = 1e-4
_NEARLY_ALL = 0.99
_SAMPLED_ROWS = 512
_MOST_KINDS = 100_000
# Of a float32, this leaves the sign, the exponent and one bit more: two sizes an octave.
_SIZE_SHIFT = 22

Problem = Literal["empty", "unknown", "zero", "large", "small"]


@dataclass(frozen=True)
class Finding:
    """What is wrong with one column."""

    column: str
    problem: Problem
    detail: str  # completes "the column is ..."


class _Stretch:
    """Counts for each column, since one moment."""

    def __init__(self, columns: int) -> None:
        self.began = time.monotonic()
        self.rows = 0
        self.kinds: set[int] = set()
        self.ordinary_kinds = 0
        # The rows that came without the column, as after a rotation to another header.
        self.rows_without = np.zeros(columns, np.int64)
        # Whether any row at all had such a cell.
        self.was_readable, self.was_not_zero = np.zeros((2, columns), np.bool_)
        # The kinds of row that had one.
        self.unreadable, self.numbers, self.not_zero = np.zeros((3, columns), np.int64)
        self.far_below, self.at_low_end, self.at_high_end, self.far_above = np.zeros((4, columns), np.int64)


class Drift:
    """Watches the cells of one input. `findings` is its present judgement."""

    def __init__(self, encoder: Encoder, profiles: Sequence[Profile]) -> None:
        self.findings: list[Finding] = []
        self._encoder = encoder
        self._profiles = profiles
        self._is_numeric = np.isin(encoder.columns, [each.column for each in encoder.numeric])
        self._worded = [encoder.columns.index(each.column) for each in encoder.worded]
        # Context counts the rows round a row, so it is as large as the flood is.
        self._is_own = np.array([not is_context(column) for column in encoder.columns])
        self._bounds = np.array(
            [(each.far_below, each.low_end, each.high_end, each.far_above) for each in self._profiles]
        ).T
        self._strange: dict[str, str] = {}  # by column, the first value that the model could not read
        self._rng = np.random.default_rng(0)
        self._mixers = (
            self._rng.integers(2**63, size=(2, len(encoder.columns)), dtype=np.uint64) * self._is_own
        )
        self._stretch = _Stretch(len(encoder.columns))

    def add(self, cells: Cells, packed: NDArray[np.float32], given: Collection[str]) -> None:
        """`cells` has the encoder's columns, `packed` is what it made of them, and the input had `given`."""
        if not len(cells):
            return
        stretch = self._stretch
        codes = packed[:, len(self._encoder.numeric) :]
        sample = self._rng.choice(len(cells), min(len(cells), _SAMPLED_ROWS), replace=False)
        self._count_kinds(cells.numbers[sample], codes[sample])
        self._look_through(cells, codes)
        stretch.rows += len(cells)
        stretch.rows_without += [len(cells) * (column not in given) for column in cells.columns]
        findings = [self._finding(cells, place, profile) for place, profile in enumerate(self._profiles)]
        if self.findings and len(stretch.kinds) < LEAST_KINDS and not any(findings):
            return  # Too little has come to clear a column.
        self.findings = [each for each in findings if each]
        is_telling = self.findings or len(stretch.kinds) >= LEAST_KINDS
        if is_telling and time.monotonic() - stretch.began > STRETCH_SECONDS:
            self._stretch = _Stretch(len(self._profiles))

    def _count_kinds(self, numbers: NDArray[np.float32], codes: NDArray[np.float32]) -> None:
        stretch = self._stretch
        is_number = ~np.isnan(numbers) & self._is_numeric
        sizes = np.where(is_number, numbers.view(np.uint32) >> _SIZE_SHIFT, 1)
        hashes = sizes @ self._mixers[0] + (codes + 1).astype(np.uint64) @ self._mixers[1, self._worded]
        kinds = dict(zip(hashes.tolist(), range(len(hashes)), strict=True))
        fresh = kinds.keys() - stretch.kinds if len(stretch.kinds) < _MOST_KINDS else set()
        stretch.kinds |= fresh
        rows = [kinds[kind] for kind in fresh]
        numbers = numbers[rows]
        is_number = is_number[rows]
        readable = is_number.copy()
        readable[:, self._worded] |= codes[rows] >= 0
        not_zero = is_number & (numbers != 0)
        far_below, low_end, high_end, far_above = self._bounds
        is_far_below = not_zero & (numbers < far_below)
        is_far_above = not_zero & (numbers > far_above)
        # Gaps in rows that are strange in other ways too may be an attack's own.
        is_ordinary = ~((is_far_below | is_far_above) & self._is_own).any(axis=1)
        stretch.ordinary_kinds += int(is_ordinary.sum())
        stretch.unreadable += (~readable[is_ordinary]).sum(axis=0)
        stretch.numbers += is_number.sum(axis=0)
        stretch.not_zero += not_zero.sum(axis=0)
        stretch.far_below += is_far_below.sum(axis=0)
        stretch.at_low_end += (not_zero & (numbers <= low_end)).sum(axis=0)
        stretch.at_high_end += (not_zero & (numbers >= high_end)).sum(axis=0)
        stretch.far_above += is_far_above.sum(axis=0)
        stretch.was_readable |= readable.any(axis=0)
        stretch.was_not_zero |= not_zero.any(axis=0)

    def _look_through(self, cells: Cells, codes: NDArray[np.float32]) -> None:
        """Search all rows for what the sample lacked, since a flood may leave few others in it."""
        stretch = self._stretch
        for place in np.flatnonzero(self._is_numeric & ~stretch.was_not_zero).tolist():
            numbers = cells.numbers[:, place]
            stretch.was_readable[place] |= not np.isnan(numbers).all()
            stretch.was_not_zero[place] = (np.abs(numbers) > 0).any()
        for slot, place in enumerate(self._worded):
            stretch.was_readable[place] = stretch.was_readable[place] or codes[:, slot].max() >= 0

    def _finding(self, cells: Cells, place: int, profile: Profile) -> Finding | None:
        stretch = self._stretch
        column = cells.columns[place]
        kinds = stretch.ordinary_kinds
        never_readable = not stretch.was_readable[place] and _is_no_chance(profile.readable, stretch.rows)
        mostly_unreadable = profile.readable >= _NEARLY_ALL and _is_most(stretch.unreadable[place], kinds)
        if never_readable or mostly_unreadable:
            return self._unreadable(cells, place, "" if never_readable else "mostly ")
        if profile.readable >= _NEARLY_ALL and _is_no_chance(profile.readable, stretch.rows_without[place]):
            return Finding(column, "empty", "missing from some of the rows")
        if not self._is_own[place]:
            return None
        if stretch.was_readable[place] and not stretch.was_not_zero[place]:
            is_stuck = _is_no_chance(profile.positive, stretch.numbers[place])
            return Finding(column, "zero", "always 0") if is_stuck else None
        if _has_moved(stretch.far_above[place], stretch.at_low_end[place], stretch.not_zero[place]):
            return Finding(column, "large", "far larger than in training")
        if _has_moved(stretch.far_below[place], stretch.at_high_end[place], stretch.not_zero[place]):
            return Finding(column, "small", "far smaller than in training")
        return None

    def _unreadable(self, cells: Cells, place: int, how_often: str) -> Finding:
        column = cells.columns[place]
        feature = self._encoder.features[place]
        words = cells.words_of(column).drop_nulls()
        strange = words.filter(~words.is_in(feature.words)).head(1).to_list()
        if not self._is_numeric[place]:
            numbers = cells.numbers[:, place]
            strange += [f"{number:g}" for number in numbers[~np.isnan(numbers)][:1]]
        if strange:
            self._strange.setdefault(column, strange[0][:40])
        if column not in self._strange:
            return Finding(column, "empty", f"{how_often}empty")
        known = listing(feature.words, 3) or "numbers"
        detail = f"written as {self._strange[column]!r} and the like, where the model knows {known}"
        return Finding(column, "unknown", detail)


def _is_most(part: int, kinds: int) -> bool:
    return kinds >= LEAST_KINDS and 2 * part > kinds


def _has_moved(beyond_one_end: int, at_other_end: int, kinds: int) -> bool:
    is_vacated = at_other_end <= _HARDLY_ANY * (kinds - beyond_one_end)
    return kinds >= LEAST_KINDS and beyond_one_end >= _MANY * kinds and is_vacated


def _is_no_chance(share: float, rows: int) -> bool:
    """Whether so many rows should have shown a cell that this share of the training rows had."""
    return share >= COMMON and (1 - min(share, _NEARLY_ALL)) ** rows <= _CHANCE
