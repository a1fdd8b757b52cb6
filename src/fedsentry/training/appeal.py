"""When the gate's verdict is put to the test of the sites' validation rows.

The gate measures an update by the others. A site that the model fits, or that holds one class only, has
next to nothing to learn, and among many such sites every one that does learn looks faulty.
"""

from collections.abc import Collection, Mapping

import numpy as np

from fedsentry.algorithms.gkernel import SETTLED_LOSS, settled
from fedsentry.algorithms.parts import Update
from fedsentry.training.metrics import Tally, total
from fedsentry.training.protocol import Evaluation

Evaluations = Mapping[str, Evaluation]
_ONE_CLASS = 0.98  # of a site's rows
_MANY = 1 / 3
_NO_WORSE = SETTLED_LOSS / 10  # losses this close count as the same


def is_open(updates: Mapping[str, Update], trusted: Collection[str], found: Evaluations) -> bool:
    if len(trusted) == len(updates) or not (tallies := _tallies(found, trusted)):
        return False
    classes = np.array([each.confusion.sum(axis=1) for each in tallies])
    one_class = classes.max(axis=1) >= _ONE_CLASS * classes.sum(axis=1)
    return bool(one_class.mean() >= _MANY) or settled([each.loss for each in updates.values()])


def stands(
    updates: Mapping[str, Update], trusted: Collection[str], without: Evaluations, trial: Evaluations
) -> bool:
    """The step with every update has to serve the federation as well as the one without the suspects'.

    A suspect may lie about its rows, so most trusted sites must also be no worse off than before the round.
    """
    both = without.keys() & trial.keys()
    first, second = (total(_tallies(each, sorted(both))) for each in (without, trial))
    losses = [_mean_loss(each) for each in _tallies(trial, trusted)]
    if not (first and second and losses):
        return False
    before = float(np.median([updates[name].loss or 0 for name in trusted]))
    serves_all = _mean_loss(second) <= _mean_loss(first) + _NO_WORSE
    return serves_all and float(np.median(losses)) < max(before + _NO_WORSE, SETTLED_LOSS)


def _tallies(found: Evaluations, names: Collection[str]) -> list[Tally]:
    return [tally for name in names if name in found and (tally := found[name].validation)]


def _mean_loss(tally: Tally) -> float:
    return tally.loss / int(tally.confusion.sum())
