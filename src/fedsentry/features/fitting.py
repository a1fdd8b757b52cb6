"""The coordinator's side: choose the columns and fit the encoder, from the sites' summaries alone."""

import math
import statistics
from collections import Counter
from collections.abc import Sequence

import numpy as np

from fedsentry.errors import FedsentryError
from fedsentry.features.encoder import Encoder, Feature
from fedsentry.features.grid import LARGEST, LEAST_ROWS, Histogram, value_of
from fedsentry.features.summary import Column, Summary, commonest
from fedsentry.settings import Settings
from fedsentry.traffic.meanings import says_benign
from fedsentry.traffic.names import is_measure, key_of

# A noisy count below this many deviations is taken for none.
_NOISE_FLOOR = 3.5
TOO_RARE = f"no value occurs {LEAST_ROWS} times at any one site"


def fit_encoder(summaries: Sequence[Summary], settings: Settings) -> tuple[Encoder, dict[str, str]]:
    """The encoder, and why each column that it does not use was left out."""
    described = [summary for summary in summaries if summary.columns]
    if not described:
        raise FedsentryError(
            f"No site has the {LEAST_ROWS} training rows that it needs to describe its data without giving "
            "a row away. Use fewer --sites, or more data."
        )
    keep, features, left_out = set(map(key_of, settings.keep)), [], {}
    rows = [summary.rows for summary in described]
    for name in sorted({name for summary in described for name in summary.columns}):
        if not all(name in summary.columns for summary in described):
            left_out[name] = "not at every site"
            continue
        columns = [summary.columns[name] for summary in described]
        feature = _feature(name, columns, sum(rows), settings)
        reason = None if name in keep else _looks_like_a_leak(name, columns, rows)
        if reason := reason or _says_nothing(feature, columns, settings.encoding):
            left_out[name] = reason
        else:
            features.append(feature)
    if not features:
        raise FedsentryError(
            "No column is left to learn from. `fedsentry inspect` says why; --keep brings one back."
        )
    whitening = settings.whitening if settings.encoding == "bins" else 0
    return Encoder(encoding=settings.encoding, features=tuple(features), whitening=whitening), left_out


def _looks_like_a_leak(name: str, columns: list[Column], rows: list[int]) -> str | None:
    looks: Counter[str | None] = Counter()
    for column, count in zip(columns, rows, strict=True):
        looks[column.looks_like] += count
    if kind := looks.most_common(1)[0][0]:
        return f"identifier: its values look like {'an' if kind == 'address' else 'a'} {kind}"
    votes = {column.restates_label for column in columns}
    if True in votes and False not in votes:
        return "a second label: its values restate the classes"
    # No site can tell if each has only benign rows or only attacks, or under privacy.
    words = {word for column in columns for word in column.words}
    if votes == {None} and len(words) > 1 and any(map(says_benign, words)) and not is_measure(name):
        return "a second label: one of its values says benign"
    return None


def _says_nothing(feature: Feature, columns: list[Column], encoding: str) -> str | None:
    if not any(column.varies for column in columns):
        known: set[object] = {*feature.words, *(cell for column in columns for cell in column.histogram)}
        known |= {column.moments[1] for column in columns if column.moments[0]}
        if len(known) < 2:
            return "constant" if known else "empty"
    if encoding == "raw" or feature.kind:
        return None
    if any(column.noise for column in columns):
        return "no value is common enough to show through the noise"
    return TOO_RARE


def _feature(name: str, columns: list[Column], rows: int, settings: Settings) -> Feature:
    if settings.encoding == "raw":
        return Feature(column=name, moments=(0.0, 1.0))
    words: Counter[str] = Counter()
    summed: Counter[int] = Counter()
    for column in columns:
        words.update(column.words)
        summed.update(column.histogram)
    named = tuple(sorted(commonest(words)))
    # By the median, so that one site cannot drown the rest by claiming noise.
    least = _NOISE_FLOOR * statistics.median(column.noise for column in columns) * math.sqrt(len(columns))
    counts = {cell: rows for cell, rows in summed.items() if rows > least}
    if settings.encoding == "zscore":
        parts = [column.moments for column in columns]
        parts += [(rows, float(value_of(np.array(cell))), 0.0) for cell, rows in counts.items()]
        return Feature(column=name, moments=_pooled_moments(parts), words=named)
    edges, centres = _bins(counts, settings.bins) if counts else ((), ())
    gaps = bool(counts) and any(column.gaps for column in columns)
    feature = Feature(column=name, edges=edges, centres=centres, gaps=gaps, words=named)
    if not settings.whitening:
        return feature
    gap_share, *shares = (
        round(min(max(each / rows, 0), 1), 4)
        for each in (rows - summed.total(), *map(words.__getitem__, named))
    )
    return feature.model_copy(update={"gap_share": gap_share * gaps, "shares": tuple(shares)})


def _pooled_moments(parts: list[tuple[int, float, float]]) -> tuple[float, float] | None:
    count, means, variances = np.array(parts).T
    if not count.any():
        return None
    mean = np.average(means, weights=count)
    return float(mean), float(np.sqrt(np.average(variances + (means - mean) ** 2, weights=count))) or 1.0


def _bins(counts: Histogram, bins: int) -> tuple[tuple[float, ...], tuple[float, ...]]:
    """The edges of the bins, and each bin's mean output."""
    cells = np.array(sorted(counts), np.int32)
    rows = np.array([counts[cell] for cell in cells.tolist()], np.float64)
    # Traffic piles up on a few values, and plain quantiles would spend most edges on those.
    mass = np.sqrt(rows).cumsum()
    chosen = np.r_[0, mass.searchsorted(np.linspace(0, mass[-1], bins)[1:-1]), len(cells) - 1]
    edges = np.unique(value_of(cells[chosen])).astype(np.float64)
    # Rare values were merged into their neighbours, so an outer bin has to tell them from those.
    reach = max(abs(edges[-1]), edges[-1] - edges[0]) or 1.0
    edges = np.r_[edges, min(edges[-1] + reach, 2 * LARGEST)]
    if edges[0] > 0:
        edges = np.r_[0.0, edges]
    outputs = np.clip((value_of(cells)[:, None] - edges[:-1]) / np.diff(edges), 0, 1)
    return tuple(edges.tolist()), tuple(np.average(outputs, axis=0, weights=rows).round(4).tolist())
