"""What an encoder's bins tell of the values that each column held in training."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from fedsentry.features.encoder import Encoder, Feature
from fedsentry.features.whitening import BLOCK

# A kind of cell is common if this share of the benign rows had it.
COMMON = 1 / 3
# By Chebyshev's inequality, under 1% of any distribution lies beyond this many deviations.
_DEVIATIONS = 10
# Where an encoder keeps no shares, a column is taken to have held a value this often.
_UNKNOWN_SHARE = 0.5
# Numbers are far once they pass all but this share of the training's, by this factor.
_TAIL = 0.1
_MARGIN = 3.0
# Each end of the usual range holds this share of the benign numbers.
_END = 0.15
# A bin's numbers are taken to lie at its middle, and may all lie at its start.
_SLACK = 2.0


@dataclass(frozen=True)
class Profile:
    """One column in training. Its shares and ends are those of benign rows: a quiet network has no others.

    The four bounds are of the numbers that are not zero, since no unit changes a zero.
    """

    readable: float  # the share of cells with a number, or with one of the encoder's words
    positive: float = 0  # the share of the numbers that were above zero; 0 if it is not known
    far_below: float = -np.inf
    low_end: float = np.inf  # many benign numbers were under this
    high_end: float = -np.inf  # and many over this
    far_above: float = np.inf


def profiles_of(encoder: Encoder, baseline: Sequence[float]) -> list[Profile]:
    """A profile for each column. `baseline` is the mean input of benign rows, if the model has it."""
    outputs = _benign_outputs(encoder, baseline)
    return [
        _profile(feature, outputs[owned], encoder)
        for feature, owned in zip(encoder.features, _inputs_of_columns(encoder), strict=True)
    ]


def _benign_outputs(encoder: Encoder, baseline: Sequence[float]) -> NDArray[np.float64]:
    """The mean of each bin, gap and word over benign rows, or over all rows if that is all there is."""
    means = np.array(baseline or np.zeros(encoder.width))
    inputs = encoder.inputs
    if inputs is None:
        return means
    if inputs.mix is not None:
        means = np.linalg.solve(np.asarray(inputs.mix), means.reshape(-1, BLOCK, 1)).ravel()
    outputs: NDArray[np.float64] = (means + np.asarray(inputs.centre)).clip(0, 1)
    return outputs


def _inputs_of_columns(encoder: Encoder) -> list[NDArray[np.intp]]:
    """A column's inputs stand in this order: its bins, its gap, its words."""
    owners = encoder.owners
    if encoder.inputs is not None:
        is_padding = (np.asarray(encoder.inputs.high) == 0) & ~np.asarray(encoder.inputs.match)
        owners = owners * ~is_padding[:, None]
    return [np.flatnonzero(column) for column in owners.T]


def _profile(feature: Feature, outputs: NDArray[np.float64], encoder: Encoder) -> Profile:
    if feature.moments and encoder.encoding == "zscore":
        mean, deviation = feature.moments
        reach = _DEVIATIONS * deviation
        return Profile(_UNKNOWN_SHARE, 0, mean - reach, mean / _DEVIATIONS, mean, mean + reach)
    if not feature.edges:
        named = max(float(outputs.sum()), sum(feature.shares))
        return Profile(min(named, 1) if feature.shares else _UNKNOWN_SHARE)
    bins = len(feature.centres)
    readable = 1 - float(outputs[bins]) if feature.gaps else 1.0
    edges = np.array(feature.edges)
    above_zero = edges[:-1] >= 0
    middles = (edges[:-1] + edges[1:])[above_zero] / 2
    # A bin's mean output is about the share of the numbers that lie beyond its middle.
    everyone = np.array(feature.centres)[above_zero]
    benign = outputs[:bins][above_zero]
    positive = min(float(benign.max(initial=0)) / readable, 1) if readable else 0
    if positive < COMMON or not everyone.any():
        return Profile(readable, positive)
    lowest = min(_quantile(middles, beyond, _TAIL) for beyond in (everyone, benign))
    highest = max(_quantile(middles, beyond, 1 - _TAIL) for beyond in (everyone, benign))
    return Profile(
        readable,
        positive,
        far_below=lowest / _MARGIN if above_zero.all() else edges[0] * _MARGIN,
        low_end=_quantile(middles, benign, _END) * _SLACK,
        high_end=_quantile(middles, benign, 1 - _END) / _SLACK,
        far_above=highest * _MARGIN,
    )


def _quantile(values: NDArray[np.float64], beyond: NDArray[np.float64], share: float) -> float:
    """The number that `share` of the positive numbers are under, from the rows `beyond` each of `values`."""
    under = np.maximum.accumulate(1 - beyond / beyond.max())
    return float(np.exp(np.interp(share, under, np.log(values))))
