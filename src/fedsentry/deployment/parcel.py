"""What a rehearsal hands to a site's process: its name, and its own rows and no others."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import polars as pl
from numpy.typing import NDArray

from fedsentry.simulation.faults import FaultySite
from fedsentry.traffic.cells import Cells, Rows
from fedsentry.traffic.labels import Labels
from fedsentry.training.holding import Holding
from fedsentry.training.site import Site


@dataclass(frozen=True)
class PackedHolding:
    columns: tuple[str, ...]
    numbers: NDArray[np.float32]
    words: dict[str, list[str | None]]
    classes: Labels
    previous: Rows | None
    active_timeout: float | None

    @classmethod
    def of(cls, holding: Holding) -> Self:
        cells, rows = holding.cells.take(holding.rows), holding.rows
        previous = None if holding.previous is None else rows.searchsorted(holding.previous[rows])
        words = {column: series.to_list() for column, series in cells.words.items()}
        return cls(cells.columns, cells.numbers, words, holding.labels, previous, holding.active_timeout)

    def unpacked(self) -> Holding:
        words = {column: pl.Series(column, each, pl.String) for column, each in self.words.items()}
        cells = Cells(self.columns, self.numbers, words)
        return Holding(cells, self.classes, np.arange(len(cells)), self.previous, self.active_timeout)


@dataclass(frozen=True)
class Parcel:
    name: str
    holdings: tuple[PackedHolding, PackedHolding, PackedHolding]
    fault: str | None
    model: str

    @classmethod
    def of(cls, site: Site, model: str) -> Self:
        train, validation, test = map(PackedHolding.of, site.holdings)
        fault = site.fault if isinstance(site, FaultySite) else None
        return cls(site.name, (train, validation, test), fault, model)
