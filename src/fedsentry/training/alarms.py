"""The false-alarm budget. Sites count their rows by score, and the threshold is read off the sum."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

# Even steps in the log-odds, as far as float32 tells scores apart.
EDGES = np.unique((1 / (1 + np.exp(-np.linspace(-16, 16, 513)))).astype(np.float32))
_EVEN_ODDS = int(EDGES.searchsorted(0.5))

# 2 × len(EDGES) + 1: benign rows and attack rows, by how many edges their score reaches.
ScoreCounts = NDArray[np.int64]


def count_scores(scores: NDArray[np.float32], is_attack: NDArray[np.bool_]) -> ScoreCounts:
    cells = EDGES.searchsorted(scores, "right") + is_attack * (len(EDGES) + 1)
    return np.bincount(cells, minlength=2 * len(EDGES) + 2).reshape(2, -1)


def threshold_for(counts: ScoreCounts, budget: float) -> float | None:
    """The lowest score that keeps to the budget, or None with no benign row to tell by."""
    (false, caught), (benign, attacks) = _reaching(counts), counts.sum(axis=1)
    if benign <= 0:
        return None
    over = np.flatnonzero(false > budget * benign)
    edge = min(over[-1] + 1, len(EDGES) - 1) if len(over) else 0
    # Below even odds, the budget is spent only as far as it catches more attacks.
    while attacks > 0 and edge < _EVEN_ODDS and caught[edge + 1] >= caught[edge]:
        edge += 1
    return float(EDGES[edge])


def rates_at(counts: ScoreCounts, threshold: float) -> dict[str, Any]:
    alerts, rows = _reaching(counts)[:, EDGES.searchsorted(threshold)].tolist(), counts.sum(axis=1).tolist()
    false, recall = (
        min(max(n / of, 0.0), 1.0) if of > 0 else None for n, of in zip(alerts, rows, strict=True)
    )
    return {"false_alarm_rate": false, "recall": recall, "benign_rows": rows[0], "attack_rows": rows[1]}


def _reaching(counts: ScoreCounts) -> ScoreCounts:
    """The rows at or above each edge."""
    return counts[:, :0:-1].cumsum(axis=1)[:, ::-1]
