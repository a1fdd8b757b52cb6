"""From the sites' summaries to the plan of a run."""

from collections import Counter
from collections.abc import Sequence


from fedsentry.features.fitting import fit_encoder
from fedsentry.features.summary import Summary
from fedsentry.runs.model_file import Card
from fedsentry.settings import Settings
from fedsentry.training.protocol import Plan

# Where the epochs are left open, a round passes over about this many rows in all.
ROWS_A_ROUND = 60_000
MOST_EPOCHS = 10


def make_plan(
    summaries: Sequence[Summary], classes: Sequence[str], benign: Sequence[str], settings: Settings
) -> tuple[Plan, dict[str, str]]:
    """The plan, and why each column that it does not use was left out."""
    encoder, left_out = fit_encoder(summaries, settings)
    card = Card(
        model=settings.model,
        hidden=settings.hidden,
        window=settings.window,
        classes=tuple(classes),
        benign=tuple(benign),
        encoder=encoder,
    )
    counts: Counter[str] = Counter()
    for summary in summaries:
        counts.update(summary.classes)
    shares = tuple(max(counts[name], 1) / counts.total() for name in classes)
    epochs = settings.epochs or min(max(1, round(ROWS_A_ROUND / counts.total())), MOST_EPOCHS)
    return Plan(settings.model_copy(update={"epochs": epochs}), card, shares), left_out
