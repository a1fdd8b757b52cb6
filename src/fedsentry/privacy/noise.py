"""Where noise and samples come from."""

import os
from typing import Protocol

import numpy as np
from numpy.typing import NDArray

# A noisy value is a whole number of this much of its noise's deviation.
_GRAIN = 2.0**-20


class Noise(Protocol):
    """The simulator passes a seeded NumPy generator.

    A real site must not, since the coordinator knows the seed.
    """

    def random(self, size: int, /) -> NDArray[np.float64]: ...

    def standard_normal(self, size: int, /) -> NDArray[np.float64]: ...


class SystemNoise:
    """Every bit comes from the operating system, so no state can be worked out from what was released."""

    def random(self, size: int, /) -> NDArray[np.float64]:
        return ((np.frombuffer(os.urandom(8 * size), np.uint64) >> 12) + 0.5) * 2.0**-52

    def standard_normal(self, size: int, /) -> NDArray[np.float64]:
        from scipy.special import ndtri

        normal: NDArray[np.float64] = ndtri(self.random(size))
        return normal


def noised(
    values: NDArray[np.float64], sensitivity: float, multiplier: float, noise: Noise
) -> NDArray[np.float64]:
    """`values` with Gaussian noise of the deviation `multiplier` × `sensitivity`.

    The noise is added in units of its deviation, where it can neither vanish nor overflow. The sum is
    rounded, since its last bits could show what the noise was added to (Mironov 2012).
    """
    deviations = values / sensitivity / multiplier + noise.standard_normal(len(values))
    rounded: NDArray[np.float64] = np.round(deviations / _GRAIN) * _GRAIN
    return rounded * multiplier * sensitivity
