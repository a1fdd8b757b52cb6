"""Sparse updates (G-FedProx): a site holds back the weights that barely changed."""

import numpy as np

from fedsentry.algorithms.parts import Vector


def hold_back(delta: Vector, share: float) -> tuple[Vector, Vector]:
    """Part `delta` into what is sent and the smallest `share` of it, which joins the site's next update."""
    smallest = np.argsort(np.abs(delta), kind="stable")[: int(share * delta.size)]
    sent = delta.copy()
    sent[smallest] = 0
    return sent, delta - sent


def packed_bytes(vector: Vector) -> int:
    """The size as plain float32, or as a bit mask with the non-zero values if that is smaller."""
    return min(4 * vector.size, -(-vector.size // 8) + 4 * int(np.count_nonzero(vector)))
