"""The G-Kernel: which sites stand out this round, and which updates the gate lets through."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from statistics import NormalDist
from typing import Any

import numpy as np

from fedsentry.algorithms.aggregation import coordinate_median
from fedsentry.algorithms.parts import Update, Vector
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
_STILL_LEARNING = 10  # times the median loss
_MOST_FOR_LOSS, _LARGE_SITE = 3.0, 4.0


@dataclass(frozen=True)
class Verdict:
    """`loss_z` and `distance_z` count deviations above the centre. With too few sites they are None."""

    kurtosis: float | None = None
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
    scaled = [update.delta * update.rows ** (1.0 if settings.epsilon else -0.5) for update in updates]
    gated = settings.gate != "none"
    if len(updates) < LEAST_SITES:
        too_long = gated & _beyond(NORM_BOUND, np.array([_norm(each) for each in scaled]), rows, None)
        reasons = ["too large" if each else None for each in too_long]
        return [
            Verdict(kurtosis(each), rejected=reason) for each, reason in zip(scaled, reasons, strict=True)
        ]

    centre = coordinate_median(scaled)
    distances = np.array([_norm(each - centre) for each in scaled])
    loss_z: Sequence[float | None] = (
        [None] * len(rows)
        if losses is None
        else _deviations(np.maximum(losses, SETTLED_LOSS), settings.spread)
    )
    distance_z = _deviations(distances, settings.spread)
    too_far = gated & _beyond(
        math.exp(min(settings.gate_width * GATE_DEVIATION, 100)), distances, rows, losses
    )
    z, verdicts = z_of(settings.significance), []
    for each, loss, distance, far in zip(scaled, loss_z, distance_z, too_far, strict=True):
        flagged = bool(max(loss or 0, distance) > z or far)
        rejected = "too far" if far else "flagged" if flagged and settings.gate == "flagged" else None
        verdicts.append(Verdict(kurtosis(each), loss, distance, flagged, rejected))
    return verdicts


def settled(losses: Sequence[float | None]) -> bool:
    """Whether the model fits most sites. Their updates are then near zero, and no measure for the others'."""
    known = [loss for loss in losses if loss is not None]
    return bool(known) and bool(np.median(known) < SETTLED_LOSS)


def flags_when_settled(sites: Sequence[Mapping[str, Any]], settings: Settings) -> list[bool | None]:
    """From each site's verdict and loss.

    A distant update is no sign of a fault if the site has more to learn.
    """
    usual = np.median([site["loss"] for site in sites])
    return [
        site["flagged"]
        and bool(site["loss_z"] > z_of(settings.significance) or site["loss"] < _STILL_LEARNING * usual)
        for site in sites
    ]


def kurtosis(vector: Vector) -> float | None:
    """3 for a normal distribution."""
    squares = np.square(vector - vector.mean(dtype=np.float64), dtype=np.float64)
    variance = float(squares.mean())
    return float(np.square(squares).mean()) / variance**2 if variance else None


def _beyond(bound: float, lengths: Vector, rows: Vector, losses: Vector | None) -> np.ndarray:
    """Which lengths of Δ_k/√n_k exceed `bound` times the median, after what an honest site may need."""
    size = rows / np.median(rows)
    # A tiny site takes a whole step however few its rows, and a huge one's steps may all point one way.
    allowance = np.sqrt(np.maximum(np.maximum(1 / size, size) / _LARGE_SITE, 1))
    if losses is not None:
        # A gradient grows as the root of the loss, so a site that the model serves badly pulls harder.
        allowance *= np.clip(np.sqrt(losses / max(float(np.median(losses)), 1e-30)), 1, _MOST_FOR_LOSS)
    return np.greater(lengths, bound * allowance * np.median(lengths))


def _norm(vector: Vector) -> float:
    return float(np.sqrt(np.square(vector, dtype=np.float64).sum()))


def _deviations(values: Vector, spread: str) -> list[float]:
    logs = np.log(np.maximum(values, 1e-30))
    if spread == "mad":
        centre = np.median(logs)
        deviation = 1.4826 * np.median(np.abs(logs - centre))
    else:
        centre, deviation = logs.mean(), logs.std()
    return [float(each) for each in (logs - centre) / max(deviation, LEAST_DEVIATION)]
