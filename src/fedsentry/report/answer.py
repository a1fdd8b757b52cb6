"""The top of a run's page: how good the detector is, its false alarms, and what it misses."""

from dataclasses import dataclass

from fedsentry.errors import listing
from fedsentry.report.blocks import NOTHING, Cell, Table, Tile, counted, decimal, percent
from fedsentry.report.records import Rates
from fedsentry.report.run import LEAST_SITES, Run

# An attack is listed when more of it than this passes as benign, or less than this is named rightly.
_MISSED, _NAMED = 0.02, 0.8
_MOST_LISTED = 6


@dataclass(frozen=True)
class _Attack:
    name: str
    missed: float  # the share taken for benign
    named: float
    taken_for: str  # its commonest wrong class


def answer(run: Run) -> str:
    if not run.test:
        return ""
    rates, attacks = _rates(run), _attacks(run)
    subject = (
        "An average site's own detector"
        if run.status.settings.get("algorithm") == "alone"
        else "The detector"
    )
    if rates.recall is not None and rates.false_alarm_rate is not None:
        text = (
            f"{subject} catches {percent(rates.recall)} of attack rows, "
            f"with false alarms on {percent(rates.false_alarm_rate)} of benign rows."
        )
    else:
        text = f"{subject} names the right class for {percent(run.test.accuracy)} of the test rows."
    if len(attacks) > 1 and (missed := [each.name for each in attacks if each.missed > _MISSED]):
        return f"{text} It most often misses {listing(missed[:3])}."
    return text


def tiles(run: Run) -> list[Tile]:
    found = []
    if test := run.test:
        rates, alerting = _rates(run), run.summary.alerting
        how = budget = "by the likeliest class"
        if alerting and alerting.test:
            how = f"at the alert threshold, {decimal(alerting.threshold)}"
            budget = how if alerting.budget is None else f"the budget is {percent(alerting.budget)}"
        if not run.card.benign:
            how = budget = "no class is known to be benign"
        found += [
            Tile(
                "Weighted F1",
                decimal(test.weighted_f1),
                f"macro {decimal(test.macro_f1)} · accuracy {decimal(test.accuracy)}",
            ),
            Tile("Attacks caught", percent(rates.recall), how),
            Tile("False alarms", percent(rates.false_alarm_rate), budget),
        ]
    if run.n0:
        names = listing(run.suspects, 3) or "none stood out in most rounds"
        found.append(Tile("Flagged sites", f"{len(run.suspects)} of {len(run.sites)}", names))
    elif run.sites and run.history.rounds:
        found.append(Tile("Flagged sites", NOTHING, f"judging takes {LEAST_SITES} sites a round"))
    if (privacy := run.privacy) and privacy.epsilon is not None:
        terms = [f"δ = {privacy.delta:g}"] if privacy.delta is not None else []
        terms += [f"unit: {privacy.unit}"] if privacy.unit else []
        found.append(Tile("Privacy spent", f"ε = {privacy.epsilon:.2f}", " · ".join(terms)))
    return found


def misses(run: Run) -> Table | None:
    weak = [each for each in _attacks(run) if each.missed > _MISSED or each.named < _NAMED]
    if not weak:
        return None
    rows = [
        (each.name, _share(each.missed) if run.card.benign else NOTHING, _share(each.named), each.taken_for)
        for each in weak[:_MOST_LISTED]
    ]
    rest = f" Not listed: {counted(len(weak) - len(rows), 'milder case')}." if len(weak) > len(rows) else ""
    return Table(
        "Attacks that it misses or confuses",
        ("Attack", "Passes as benign", "Named rightly", "Most often mistaken for"),
        rows,
        f"Shares of each attack's test rows, by the likeliest class.{rest}",
        words=(0, 3),
    )


def _share(value: float) -> Cell:
    return Cell(percent(value), bar=value)


def _rates(run: Run) -> Rates:
    """At the alert threshold, which a run has once it ends. Until then, by the likeliest class."""
    if (alerting := run.summary.alerting) and alerting.test:
        return alerting.test
    if not run.test or not run.card.benign:
        return Rates()
    rows = {each: run.test.per_class[each.name].rows or 0 for each in _attacks(run)}
    missed = sum(each.missed * count for each, count in rows.items())
    return Rates(run.test.false_alarm_rate, 1 - missed / total if (total := sum(rows.values())) else None)


def _attacks(run: Run) -> list[_Attack]:
    """The most missed first, and then the most confused."""
    if not run.test:
        return []
    classes, found = list(run.test.per_class), []
    for name, row in zip(classes, run.test.confusion, strict=False):
        if name not in run.card.benign and (total := sum(row)) > 0:
            shares = {other: count / total for other, count in zip(classes, row, strict=True)}
            named = shares.pop(name)
            missed = sum(shares.get(other, 0) for other in run.card.benign)
            found.append(_Attack(name, missed, named, max(shares, key=shares.__getitem__, default=NOTHING)))
    return sorted(found, key=lambda each: (-each.missed * (each.missed > _MISSED), each.named))
