"""The false-alarm budget. Sites count their rows by score, and the threshold is read off the sum."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fedsentry.features.grid import LEAST_ROWS
from fedsentry.runs.model_file import Card

# Even steps in the log-odds, as far as float32 tells scores apart. Every threshold is one of them, so
# counts between them tell exactly which rows alert.
EDGES = np.unique((1 / (1 + np.exp(-np.linspace(-16, 16, 513)))).astype(np.float32))
EVEN_ODDS = 0.5
# On real logs, thresholds below this caught hardly more attacks, and flagged much of other benign traffic.
_FLOOR = float(EDGES[EDGES.searchsorted(0.05)])
_TENTHS = np.linspace(0.05, 0.95, 10)

# Rows by how many edges their score reaches, so len(EDGES) + 1 counts to a line. There is a line for each
# class, or else there are two sides: benign rows and attack rows.
ScoreCounts = NDArray[np.int64]


def cells_of(scores: NDArray[np.float32]) -> NDArray[np.intp]:
    """How many edges each score reaches. One that is no number raises no alert, so it reaches none."""
    return EDGES.searchsorted(np.nan_to_num(scores), "right")


def count_scores(scores: NDArray[np.float32], lines: NDArray[Any], count: int = 2) -> ScoreCounts:
    """Count each row in its own one of `count` lines."""
    width = len(EDGES) + 1
    return np.bincount(cells_of(scores) + lines * width, minlength=count * width).reshape(count, width)


def sides(by_class: ScoreCounts, card: Card) -> ScoreCounts:
    """The benign classes together, and the attacks together."""
    benign = np.array(card.is_benign)
    return np.stack([by_class[benign].sum(axis=0), by_class[~benign].sum(axis=0)])


def alerts_at(counts: ScoreCounts, threshold: float) -> NDArray[np.int64]:
    """For each line, the rows that alert."""
    alerts: NDArray[np.int64] = counts[..., EDGES.searchsorted(threshold) + 1 :].sum(axis=-1)
    return alerts


def rows_to_measure(budget: float) -> int:
    """The fewest benign rows that can show a budget to be kept. A budget of none takes a hundred."""
    return math.ceil(1 / budget) if budget else 100


def lowest_within(benign: ScoreCounts, budget: float) -> float:
    """The lowest edge that at most the share `budget` of these rows reach, or else the last edge."""
    over = np.flatnonzero(_reaching(benign) > budget * benign.sum())
    return float(EDGES[min(over[-1] + 1, len(EDGES) - 1) if len(over) else 0])


def floor_under(threshold: float) -> float:
    """How far other traffic may lower a model's threshold."""
    return min(threshold, _FLOOR)


def threshold_for(counts: ScoreCounts, budget: float, rest: float = EVEN_ODDS) -> float | None:
    """The lowest score that keeps to the budget, or None with no benign row to tell by.

    Below `rest`, the budget is spent only as far as it catches more attacks.
    """
    benign, attacks = counts
    if not benign.any():
        return None
    caught = _reaching(attacks)
    edge = int(EDGES.searchsorted(lowest_within(benign, budget)))
    while EDGES[edge] < rest and caught[edge + 1] >= caught[edge]:
        edge += 1
    return float(EDGES[edge])


def threshold_after(earlier: float, counts: ScoreCounts, budget: float) -> float | None:
    """As `threshold_for`, for a model that goes on from one with the threshold `earlier`.

    That one may rest on far more traffic, so a few rows may raise it and never lower it.
    """
    found = threshold_for(counts, budget, min(earlier, EVEN_ODDS))
    if found is None:
        return None
    benign, attacks = counts.sum(axis=1)
    enough = benign >= rows_to_measure(budget) and attacks >= LEAST_ROWS
    return max(found, floor_under(earlier) if enough else earlier)


def rates_at(counts: ScoreCounts, threshold: float) -> dict[str, Any]:
    """What the alerts do to the two sides, as the summary has it."""
    benign, attacks = counts.sum(axis=1).tolist()
    false, caught = alerts_at(counts, threshold).tolist()
    return {
        "false_alarm_rate": false / benign if benign else None,
        "recall": caught / attacks if attacks else None,
        "benign_rows": benign,
        "attack_rows": attacks,
        "false_alarms": false,
        "caught": caught,
        "missed": attacks - caught,
    }


def catches_at(by_class: ScoreCounts, card: Card) -> dict[str, dict[str, Any]]:
    """For each attack, its rows that alert at the card's threshold and those that do not."""
    found = {}
    for name, counts in zip(card.classes, by_class, strict=True):
        if name not in card.benign:
            rows = int(counts.sum())
            caught = int(alerts_at(counts, card.threshold))
            recall = caught / rows if rows else None
            found[name] = {"rows": rows, "caught": caught, "missed": rows - caught, "recall": recall}
    return found


def tenths(counts: ScoreCounts) -> tuple[float, ...]:
    """The middle score of each tenth of one line's rows. There are none of rows too few to hide in them."""
    if counts.sum() < LEAST_ROWS:
        return ()
    cells = counts.cumsum().searchsorted(_TENTHS * counts.sum())
    return tuple(np.r_[0, EDGES][cells].tolist())


def _reaching(counts: ScoreCounts) -> ScoreCounts:
    """The rows of one line at or above each edge."""
    return counts[:0:-1].cumsum()[::-1]
