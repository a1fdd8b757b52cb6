"""Where noise and samples come from."""

import os
from typing import Protocol

import numpy as np
from numpy.typing import NDArray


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
