"""The OBSERVATION tables of the G-FedProx paper.

Its ±2σ row filter lives only here: on traffic it would delete the attacks.
"""

from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from fedsentry.errors import FedsentryError
from fedsentry.experiments.papers.request import Figures, Reproduction, Request
from fedsentry.traffic.formats import read_file
from fedsentry.traffic.names import key_of
from fedsentry.traffic.part import keyed
from fedsentry.traffic.stream import Reading


def run(request: Request) -> Reproduction:
    return Reproduction([_observations(request, table) for table in request.paper["tables"]], [])


def _observations(request: Request, table: dict[str, Any]) -> Figures:
    path, columns = request.find(table["file"]), table["columns"]
    try:
        frame = keyed(pl.concat(read_file(path, Reading()), how="vertical_relaxed"))
        values = frame.select(map(key_of, columns)).cast(pl.Float64).drop_nulls().to_numpy()
    except pl.exceptions.PolarsError:
        raise FedsentryError(
            f"{path} needs the numeric columns {' and '.join(columns)}. Download it again."
        ) from None
    kept = values[
        (np.abs(values - values.mean(0)) <= request.paper["deviations"] * values.std(0, ddof=1)).all(axis=1)
    ]
    ours = {"ACTUAL": values.mean(0), "NORMAL": _midpoint(values), "OPTIMIZED": _midpoint(kept)}

    rows: list[tuple[object, ...]] = []
    for name, figures in ours.items():
        pairs = [
            (printed, _like(printed, figure)) for printed, figure in zip(table[name], figures, strict=True)
        ]
        rows.append((name, *pairs[0], *pairs[1]))
    for name, fitted_on in (("RMSE, fitted on all rows", values), ("RMSE, fitted within ±2σ", kept)):
        line = np.polynomial.Polynomial.fit(
            fitted_on[:, 0], fitted_on[:, 1], [0, 1] if np.ptp(fitted_on[:, 0]) else 0
        )
        rows.append((name, "", "", "", float(np.sqrt(np.mean((line(values[:, 0]) - values[:, 1]) ** 2)))))
    header = ("OBSERVATION", *(each for column in columns for each in (f"{column}: paper", "ours")))
    return Figures(f"{path.name}: {len(kept):,} of {len(values):,} rows lie within ±2σ", header, list(rows))


def _midpoint(values: NDArray[np.float64]) -> NDArray[np.float64]:
    midpoint: NDArray[np.float64] = (values.min(axis=0) + values.max(axis=0)) / 2
    return midpoint


def _like(printed: str, figure: float) -> str:
    """With as many decimals as the paper prints."""
    return f"{figure:.{len(printed.partition('.')[2])}f}"
