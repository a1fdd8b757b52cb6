"""`calibrate`: the alert threshold, set again on a site's own benign traffic."""

from collections.abc import Iterable

import numpy as np

from fedsentry.detection.scoring import Scored
from fedsentry.errors import FedsentryError
from fedsentry.runs.model_file import Card
from fedsentry.settings import Settings
from fedsentry.training.alarms import EDGES, count_scores, threshold_for


def calibrate(card: Card, chunks: Iterable[Scored], false_alarms: float) -> Card:
    """The card, with the threshold at which the share `false_alarms` of the rows raise an alert."""
    budget = Settings.checked({"false_alarms": false_alarms}).false_alarms
    counts = np.zeros((2, len(EDGES) + 1), np.int64)
    for chunk in chunks:
        counts += count_scores(chunk.scores, np.zeros(len(chunk), np.bool_))
    threshold = threshold_for(counts, budget, rest=0)
    if threshold is None:
        raise FedsentryError("The benign traffic has no rows. Give at least some hundred.")
    return card.model_copy(update={"threshold": threshold, "false_alarms": budget})
