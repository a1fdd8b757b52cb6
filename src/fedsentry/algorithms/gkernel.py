"""The G-Kernel: which sites stand out this round, and which updates the gate lets through."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import NormalDist
from typing import Any

import numpy as np

from fedsentry.algorithms.aggregation import coordinate_median
from fedsentry.algorithms.pace import paces
from fedsentry.algorithms.parts import Update, Vector
from fedsentry.parallel import in_parallel
from fedsentry.settings import Settings

LEAST_SITES = 5
# Sites with like data differ by next to nothing, and without a floor any difference would be flagged.
LEAST_DEVIATION = 0.1
# The gate counts in a fixed deviation of the log distance. The round's own will not do: faulty sites
# widen it until they pass, and like sites narrow it until the one with a new attack is shut out.
GATE_DEVIATION = 0.15
# With too few sites to judge by, an update may be this many times as long as the median one.
NORM_BOUND = 2.5
# Below this loss a site has next to nothing left to learn, and how far below tells nothing.
SETTLED_LOSS = 0.03
# The median of this many sites is as good a centre as that of a thousand.
_MOST_FOR_CENTRE = 65
_FLOATS_AT_ONCE = 1 << 17
_STILL_LEARNING = 10  # times the median loss
_MOST_FOR_LOSS, _LARGE_SITE = 3.0, 4.0


@dataclass(frozen=True)
class Verdict:
    """`loss_z` and `distance_z` count deviations above the centre. With too few sites they are None."""

    kurtosis: float | None = None  # 3 for a normal distribution
    loss_z: float | None = None
    distance_z: float | None = None
    flagged: bool | None = None
    rejected: str | None = None  # the reason


def z_of(significance: float) -> float:
    return NormalDist().inv_cdf(1 - significance / 2)


def judge(updates: Sequence[Update], settings: Settings) -> list[Verdict]:
    """A verdict on each of the round's well-formed updates."""
    if not updates:
        return []
    rows = np.array([update.rows for update in updates], np.float64)
    losses = None if settings.epsilon else np.array([update.loss for update in updates], np.float64)
    # Under privacy an update is mostly noise, which was divided by the site's rows.
    scales = rows ** (1.0 if settings.epsilon else -0.5) / paces(rows, settings)
    gated, few = settings.gate != "none", len(updates) < LEAST_SITES
    distances, kurtoses = _measures([update.delta for update in updates], scales, few, settings.threads)
    if few:
        too_long = gated & _beyond(NORM_BOUND, distances, rows, None)
        return [
            Verdict(each, rejected="too large" if long else None)
            for each, long in zip(kurtoses, too_long, strict=True)
        ]

    loss_z: Sequence[float | None] = (
        [None] * len(rows)
        if losses is None
        else _deviations(np.maximum(losses, SETTLED_LOSS), settings.spread)
    )
    distance_z = _deviations(distances, settings.spread)
    too_far = gated & _beyond(
        math.exp(min(settings.gate_width * GATE_DEVIATION, 100)),
        distances,
        rows,
        losses if settings.optimizer == "sgd" else None,
    )
    z, verdicts = z_of(settings.significance), []
    for each, loss, distance, far in zip(kurtoses, loss_z, distance_z, too_far, strict=True):
        flagged = bool(max(loss or 0, distance) > z or far)
        rejected = "too far" if far else "flagged" if flagged and settings.gate == "flagged" else None
        verdicts.append(Verdict(each, loss, distance, flagged, rejected))
    return verdicts


def settled(losses: Sequence[float | None]) -> bool:
    """Whether the model fits most sites. Their updates are then near zero, and no measure for the others'."""
    known = [loss for loss in losses if loss is not None]
    return bool(known) and bool(np.median(known) < SETTLED_LOSS)


def excuse_learners(sites: Sequence[dict[str, Any]], settings: Settings) -> None:
    """Once the model fits most sites, a distant update is no sign of a fault in one that has more to
    learn.
    """
    if settled(losses := [site["loss"] for site in sites]):
        more = _STILL_LEARNING * np.median(losses)
        for site in sites:
            if site["flagged"] and not site["rejected"] and site["loss"] > more:
                site["flagged"] = site["loss_z"] > z_of(settings.significance)


def _measures(
    deltas: Sequence[Vector], scales: Vector, few: bool, threads: int
) -> tuple[Vector, list[float | None]]:
    """Each scaled Δ's distance from their median, or among `few` its length, and each one's kurtosis."""
    factors, size = scales.astype(deltas[0].dtype), max(1, _FLOATS_AT_ONCE // len(deltas[0]))
    voters = np.linspace(0, len(deltas) - 1, min(len(deltas), _MOST_FOR_CENTRE)).round().astype(int)
    centre = 0 if few else coordinate_median([deltas[n] * factors[n] for n in voters])

    @np.errstate(all="ignore")
    def measure(start: int) -> tuple[Vector, Vector]:
        block = np.stack(deltas[start : start + size])
        centred = block - block.mean(axis=1, keepdims=True)
        centred /= _norms(centred).astype(block.dtype)[:, None]
        block *= factors[start : start + size, None]
        block -= centre
        return _norms(block), block.shape[1] * _norms(np.square(centred, out=centred)) ** 2

    found = in_parallel(measure, range(0, len(deltas), size), threads)
    distances, kurtoses = map(np.concatenate, zip(*found, strict=True))
    return distances, [each if 0 < each < math.inf else None for each in kurtoses.tolist()]


def _beyond(bound: float, lengths: Vector, rows: Vector, losses: Vector | None) -> np.ndarray:
    """Which lengths of Δ_k/√n_k exceed `bound` times the median, after what an honest site may need."""
    size = rows / np.median(rows)
    # A tiny site takes a whole step however few its rows, and a huge one's steps may all point one way.
    allowance = np.sqrt(np.maximum(np.maximum(1 / size, size) / _LARGE_SITE, 1))
    if losses is not None:
        # A gradient grows as the root of the loss, so under SGD a site that the model serves badly pulls
        # harder. Adam bounds its steps, and there this would only let in a site that raises its own loss.
        allowance *= np.clip(np.sqrt(losses / max(float(np.median(losses)), 1e-30)), 1, _MOST_FOR_LOSS)
    return np.greater(lengths, bound * allowance * np.median(lengths))


def _norms(rows: Vector) -> Vector:
    """In double precision only where single runs out."""
    squared = np.einsum("ij,ij->i", rows, rows).astype(np.float64)
    if (odd := (squared < 1e-30) | (squared == math.inf)).any():
        squared[odd] = np.square(rows[odd], dtype=np.float64).sum(axis=1)
    norms: Vector = np.sqrt(squared)
    return norms


def _deviations(values: Vector, spread: str) -> list[float]:
    logs = np.log(np.maximum(values, 1e-30))
    if spread == "mad":
        centre = np.median(logs)
        deviation = 1.4826 * np.median(np.abs(logs - centre))
    else:
        centre, deviation = logs.mean(), logs.std()
    return [float(each) for each in (logs - centre) / max(deviation, LEAST_DEVIATION)]
