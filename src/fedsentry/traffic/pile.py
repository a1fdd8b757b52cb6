"""Cells joined as they are read, so that no row is held twice."""

from collections.abc import Sequence

import numpy as np
import polars as pl

from fedsentry.traffic.cells import Cells


class Pile:
    def __init__(self, columns: Sequence[str]) -> None:
        self.columns, self.rows = tuple(columns), 0
        self._numbers = np.empty((0, len(columns)), np.float32)
        self._words: list[Cells] = []

    def add(self, chunks: list[Cells]) -> None:
        """The list is emptied."""
        if (needed := self.rows + sum(map(len, chunks))) > len(self._numbers):
            self._resize(max(needed, self.rows * 17 // 16))
        while chunks:
            cells = chunks.pop(0)
            self._numbers[self.rows : self.rows + len(cells)] = cells.numbers_of(self.columns)
            self._words.append(Cells((), np.empty((len(cells), 0), np.float32), cells.words))
            self.rows += len(cells)

    def cells(self, columns: Sequence[str]) -> Cells:
        self._resize(self.rows)
        words = {
            column: pl.concat([chunk.words_of(column) for chunk in self._words], rechunk=True)
            for column in columns
            if any(column in chunk.words for chunk in self._words)
        }
        return Cells(tuple(columns), Cells(self.columns, self._numbers, {}).numbers_of(columns), words)

    def _resize(self, rows: int) -> None:
        # In place: the allocator remaps a large array's pages, and copies nothing.
        self._numbers.resize((rows, len(self.columns)), refcheck=False)
