"""Which sites shape a run's plan, and how a site differs from it."""

from collections import Counter
from collections.abc import Collection, Mapping
from dataclasses import replace

from fedsentry.errors import listing
from fedsentry.features.summary import Summary
from fedsentry.runs.model_file import Card


def founders(summaries: Mapping[str, Summary]) -> dict[str, Summary]:
    """The sites that agree with most, in one spelling. One odd site must not cost the rest a column."""
    summaries = _one_spelling(summaries)
    columns = _usual_columns(summaries.values())
    fitting = {
        name: each for name, each in summaries.items() if not each.columns or columns <= each.columns.keys()
    }
    timeouts = Counter(each.active_timeout for each in fitting.values() if each.active_timeout is not None)
    usual = (None, *(timeout for timeout, _ in timeouts.most_common(1)))
    fitting = {name: each for name, each in fitting.items() if each.active_timeout in usual}
    votes: Counter[str] = Counter()
    for each in fitting.values():
        votes.update({name: 1 if name in each.benign else -1 for name in each.classes})
    return {
        name: replace(each, benign=tuple(label for label in each.benign if votes[label] >= 0))
        for name, each in fitting.items()
    }


def differences(summary: Summary, columns: Collection[str], card: Card) -> list[str]:
    """In words. They quote only the card, and what the summary has told already."""
    known, benign = ({name.casefold() for name in names} for names in (card.classes, card.benign))
    unknown = [name for name in summary.classes if name.casefold() not in known]
    disputed = [
        name
        for name in summary.classes
        if name not in unknown and (name in summary.benign) != (name.casefold() in benign)
    ]
    sentences = []
    if lacking := [name for name in card.encoder.columns if name not in columns]:
        sentences.append(f"It lacks the columns {listing(lacking, 50)}.")
    if unknown:
        sentences.append(f"It has the classes {listing(unknown)}; the run has {listing(card.classes, 50)}.")
    if disputed:
        sentences.append(f"It differs from the run on whether these are benign: {listing(disputed)}.")
    if None not in (timeouts := {summary.active_timeout, card.active_timeout}) and len(timeouts) > 1:
        sentences.append(
            f"Its flows have active_timeout {summary.active_timeout:g}, and the run's "
            f"{card.active_timeout:g}."
        )
    return sentences


def _usual_columns(summaries: Collection[Summary]) -> set[str]:
    described = [each for each in summaries if each.columns]
    holders = Counter(name for each in described for name in each.columns)
    common = {name for name, count in holders.items() if 2 * count > len(described)}
    if not described or 2 * len(common) >= min(len(each.columns) for each in described):
        return common
    # The sites use different exporters, and no exporter has a majority.
    return set(max(described, key=lambda each: each.rows).columns)


def _one_spelling(summaries: Mapping[str, Summary]) -> dict[str, Summary]:
    """As most rows spell it, which is how the files of one table are read."""
    rows: Counter[str] = Counter()
    for each in summaries.values():
        rows.update(each.classes)
    spelt = {name.casefold(): name for name, _ in reversed(rows.most_common())}
    return {
        site: replace(
            each,
            classes={spelt[name.casefold()]: count for name, count in each.classes.items()},
            benign=tuple(spelt[name.casefold()] for name in each.benign if name in each.classes),
        )
        for site, each in summaries.items()
    }
