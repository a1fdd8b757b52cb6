"""The G-Kernel: which sites stand out this round, and which updates the gate lets through."""

from collections.abc import Sequence
from dataclasses import dataclass
from statistics import NormalDist

import numpy as np

from fedsentry.algorithms.aggregation import coordinate_median
from fedsentry.algorithms.parts import Update, Vector
from fedsentry.settings import Settings

LEAST_SITES = 5
# Sites with like data differ by next to nothing. Without a floor on the deviation of the logs, the one
# that has seen a new attack would lie any number of deviations out.
LEAST_DEVIATION = 0.1
# With too few sites to judge by, an update may be this many times as long as the median one.
NORM_BOUND = 2.0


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
    scaled = [update.delta * update.rows**-0.5 for update in updates]
    if len(updates) < LEAST_SITES:
        norms = np.array([_norm(each) for each in scaled])
        too_long = (norms > NORM_BOUND * np.median(norms)) & (settings.gate != "none")
        return [
            Verdict(kurtosis(each), rejected="too large" if long else None)
            for each, long in zip(scaled, too_long, strict=True)
        ]
    centre = coordinate_median(scaled)
    losses = _deviations([update.loss for update in updates], settings.spread)
    distances = _deviations([_norm(each - centre) for each in scaled], settings.spread)
    z, verdicts = z_of(settings.significance), []
    for each, loss, distance in zip(scaled, losses, distances, strict=True):
        flagged, rejected = max(loss, distance) > z, None
        if settings.gate == "flagged" and flagged:
            rejected = "flagged"
        elif settings.gate != "none" and distance > settings.gate_width:
            rejected = "too far"
        verdicts.append(Verdict(kurtosis(each), loss, distance, flagged, rejected))
    return verdicts


def kurtosis(vector: Vector) -> float | None:
    """3 for a normal distribution."""
    squares = np.square(vector - vector.mean(dtype=np.float64), dtype=np.float64)
    variance = float(squares.mean())
    return float(np.square(squares).mean()) / variance**2 if variance else None


def _norm(vector: Vector) -> float:
    return float(np.sqrt(np.square(vector, dtype=np.float64).sum()))


def _deviations(values: list[float], spread: str) -> list[float]:
    logs = np.log(np.maximum(values, 1e-30))
    if spread == "mad":
        centre = np.median(logs)
        deviation = 1.4826 * np.median(np.abs(logs - centre))
    else:
        centre, deviation = logs.mean(), logs.std()
    return [float(each) for each in (logs - centre) / max(deviation, LEAST_DEVIATION)]
