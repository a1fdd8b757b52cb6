"""From the sites' summaries to the plan of a run."""

from collections import Counter
from collections.abc import Mapping

import numpy as np

from fedsentry.errors import FedsentryError
from fedsentry.features.fitting import fit_encoder
from fedsentry.features.summary import Summary
from fedsentry.runs.model_file import Card
from fedsentry.settings import Settings
from fedsentry.traffic.labels import Labels, in_order
from fedsentry.traffic.slices import one_timeout
from fedsentry.training.continuing import continued_card
from fedsentry.training.protocol import Plan

# Where the epochs are left open, a round passes over between this few and this many rows in all.
FEWEST_ROWS, MOST_ROWS = 240_000, 500_000
MOST_EPOCHS = 20


def make_plan(
    summaries: Mapping[str, Summary], settings: Settings, test: Labels | None = None
) -> tuple[Plan, dict[str, str]]:
    """The plan, and why each column that it does not use was left out.

    `test` may add classes that no site has.
    """
    counts: Counter[str] = Counter()
    for summary in summaries.values():
        counts.update(summary.classes)
    classes = {*counts, *(test.names if test else ())}
    benign = {name for each in (*summaries.values(), test) if each for name in each.benign} & classes
    timeout = one_timeout({site: summary.active_timeout for site, summary in summaries.items()})
    if settings.start_from:
        card, left_out = continued_card(settings, list(summaries.values()), classes, benign, timeout)
    else:
        encoder, left_out = fit_encoder(list(summaries.values()), settings)
        card = Card(
            **settings.model_dump(include={"model", "hidden", "window", "task"}),
            classes=in_order(classes),
            benign=in_order(benign),
            encoder=encoder,
            active_timeout=timeout,
        )
    if not counts:
        raise FedsentryError(
            "No class shows through the privacy noise at any site. "
            "Raise --epsilon, or use fewer and larger sites."
        )
    # A simulation has checked its table, and `inspect` shows a table of one class too.
    if len(card.classes) < 2 and test is None:
        raise FedsentryError(
            "The sites have only one class between them. Add rows of another, or check --label."
        )
    # The noise was set before the rows were counted, so under privacy they cannot decide the epochs.
    epochs = settings.epochs or (1.0 if settings.epsilon else _epochs_for(counts.total(), settings.window))
    shares = tuple(_roughly(counts[name] / counts.total()) for name in card.classes)
    return Plan(settings.model_copy(update={"epochs": epochs}), card, shares), left_out


def _epochs_for(rows: int, window: int) -> float:
    if rows > MOST_ROWS:
        return float(f"{MOST_ROWS / rows:.1g}")
    return float(min(max(1, round(FEWEST_ROWS / rows / window)), MOST_EPOCHS))


def _roughly(share: float) -> float:
    """To half an octave. Every site is told, and from exact shares one could work out the others' counts."""
    return float(2 ** (np.round(2 * np.log2(share)) / 2)) if share else 0.0
