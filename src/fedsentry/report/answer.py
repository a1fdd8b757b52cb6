"""The top of a run's page: how good the detector is, its false alarms, and what it misses.

"Caught", "missed" and "false alarms" are always at the alert threshold. What follows from a row's
likeliest class has other words.
"""

from dataclasses import dataclass

from fedsentry.errors import listing
from fedsentry.report.blocks import NOTHING, Cell, Table, Tile, counted, decimal, percent, threshold_text
from fedsentry.report.records import Catch, Rates, Scores
from fedsentry.report.run import LEAST_SITES, Run

# An attack is listed when more of it than this passes as benign, or less than this is named rightly.
_MISSED, _NAMED = 0.02, 0.8
_MOST_LISTED = 6


@dataclass(frozen=True)
class _Attack:
    name: str
    passed: float  # the share taken for benign
    named: float
    taken_for: str  # its commonest wrong class


def answer(run: Run) -> str:
    if not run.test:
        return ""
    rates = _at_threshold(run)
    if rates.recall is None or rates.false_alarm_rate is None:
        alone = run.status.settings.get("algorithm") == "alone"
        subject = "An average site's own detector" if alone else "The detector"
        return f"{subject} names the right class for {percent(run.test.accuracy)} of the test rows."
    text = (
        f"The detector catches {percent(rates.recall)} of attack rows, "
        f"with false alarms on {percent(rates.false_alarm_rate)} of benign rows."
    )
    attacks = _most_missed_first(rates)
    missed = [name for name, each in attacks if each.recall is not None and each.recall < 1 - _MISSED]
    if missed and len(attacks) > 1:
        text += f" It most often misses {listing(missed[:3])}."
    if untested := [name for name, each in attacks if each.rows == 0]:
        text += f" That says nothing of {listing(untested, 3)}: there are no test rows."
    return text


def tiles(run: Run) -> list[Tile]:
    found = []
    if test := run.test:
        others = f"macro {decimal(test.macro_f1)} · accuracy {decimal(test.accuracy)}"
        found += [Tile("Weighted F1", decimal(test.weighted_f1), others), *_alert_tiles(run, test)]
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


def catches(run: Run) -> Table | None:
    """Each attack's test rows that alert and that do not, once the run has its threshold."""
    rows = [
        (name, decimal(each.rows, 0), decimal(each.caught, 0), decimal(each.missed, 0), _share(each.recall))
        for name, each in _most_missed_first(_at_threshold(run))
    ]
    if not (rows and run.summary.alerting):
        return None
    return Table(
        "Attacks caught and missed",
        ("Attack", "Test rows", "Caught", "Missed", "Share caught"),
        rows,
        f"At the alert threshold, {threshold_text(run.summary.alerting.threshold)}.",
    )


def against_earlier(run: Run) -> Table | None:
    """The model that the run went on from beside the new one, class by class."""
    earlier = run.summary.earlier
    if not (earlier and earlier.per_class):
        return None
    rows = []
    for name, each in earlier.per_class.items():
        counts = each.alerted_earlier, each.alerted, each.named_earlier, each.named
        rows.append((name, decimal(each.rows, 0), *(percent(count / each.rows) for count in counts)))
    return Table(
        "The earlier model and this one",
        ("Class", "Test rows", "Alerted before", "Alerts now", "Named rightly before", "Named rightly now"),
        rows,
        f"On the same rows, each at its own threshold. It was {threshold_text(earlier.threshold)} before.",
    )


def confusions(run: Run) -> Table | None:
    """The attacks whose likeliest class is most often another."""
    weak = [each for each in _attacks(run) if each.passed > _MISSED or each.named < _NAMED]
    if not weak:
        return None
    rows = [
        (each.name, _share(each.passed) if run.card.benign else NOTHING, _share(each.named), each.taken_for)
        for each in weak[:_MOST_LISTED]
    ]
    rest = f" Not listed: {counted(len(weak) - len(rows), 'milder case')}." if len(weak) > len(rows) else ""
    return Table(
        "Attacks that it confuses",
        ("Attack", "Named benign", "Named rightly", "Most often mistaken for"),
        rows,
        f"Shares of each attack's test rows, by the likeliest class.{rest}",
        words=(0, 3),
    )


def _share(value: float | None) -> Cell:
    return Cell(percent(value), bar=value)


def _at_threshold(run: Run) -> Rates:
    """Empty until the run ends."""
    alerting = run.summary.alerting
    return alerting.test if alerting and alerting.test else Rates()


def _most_missed_first(rates: Rates) -> list[tuple[str, Catch]]:
    return sorted(rates.per_class.items(), key=lambda item: item[1].recall or 0)


def _alert_tiles(run: Run, test: Scores) -> list[Tile]:
    if not run.card.benign:
        why = "no class is known to be benign"
        return [Tile("Attacks caught", NOTHING, why), Tile("False alarms", NOTHING, why)]
    alerting = run.summary.alerting
    if not (alerting and alerting.test):
        rows = {each: test.per_class[each.name].rows or 0 for each in _attacks(run)}
        total = sum(rows.values())
        named_benign = sum(each.passed * count for each, count in rows.items()) / total if total else None
        how = "by the likeliest class"
        return [
            Tile("Attacks named benign", percent(named_benign), how),
            Tile("Benign misnamed", percent(test.false_alarm_rate), how),
        ]
    how = f"at the alert threshold, {threshold_text(alerting.threshold)}"
    budget = how if alerting.budget is None else f"the budget is {percent(alerting.budget)}"
    return [
        Tile("Attacks caught", percent(alerting.test.recall), how),
        Tile("False alarms", percent(alerting.test.false_alarm_rate), budget),
    ]


def _attacks(run: Run) -> list[_Attack]:
    """Those most often taken for benign first, and then the most confused."""
    if not run.test:
        return []
    classes, found = list(run.test.per_class), []
    for name, row in zip(classes, run.test.confusion, strict=False):
        if name not in run.card.benign and (total := sum(row)) > 0:
            shares = {other: count / total for other, count in zip(classes, row, strict=True)}
            named = shares.pop(name)
            passed = sum(shares.get(other, 0) for other in run.card.benign)
            found.append(_Attack(name, passed, named, max(shares, key=shares.__getitem__, default=NOTHING)))
    return sorted(found, key=lambda each: (-each.passed * (each.passed > _MISSED), each.named))
