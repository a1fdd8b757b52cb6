"""The sections of a run's page that go site by site."""

from collections.abc import Callable

import numpy as np

from fedsentry.report import charts, gkernel
from fedsentry.report.blocks import NOTHING, Cell, Figure, Section, Table, decimal
from fedsentry.report.history import History, known, latest
from fedsentry.report.records import Gain
from fedsentry.report.run import Run

MOST_SITES = 100


def shown_sites(run: Run) -> tuple[History, str]:
    """The history of as many sites as a page has room for, and a sentence if that is not all."""
    if len(run.sites) <= MOST_SITES:
        return run.history, ""
    kept = set(_by_concern(run)[:MOST_SITES])
    cut = f" Shown: the {MOST_SITES} most flagged of {len(run.sites):,} sites."
    return run.history.only([name for name in run.sites if name in kept]), cut


def gkernel_section(run: Run, link: Callable[[str], str]) -> Section:
    if not (run.sites and run.history.rounds):
        return Section("G-Kernel", [])
    shown, cut = shown_sites(run)
    rows = []
    for name in _by_concern(run)[:MOST_SITES]:
        site, n0 = shown.only([name]), run.n0.get(name)
        rows.append(
            (
                Cell(name, link=link(name)),
                gkernel.verdict(run, site),
                Cell(decimal(n0, 2), bar=n0),
                decimal(latest(site["kurtosis"]), 1),
                decimal(run.sites[name].rows, 0),
                decimal(latest(site["f1"])),
                gkernel.why(run, site),
            )
        )
    table = Table(
        "Sites, the most flagged first",
        ("Site", "Verdict", "n0", "Kurtosis", "Rows", "Test F1", "Why"),
        rows,
        "n0 is the share of rounds in which a site was flagged. "
        "Kurtosis is that of its last update; a normal "
        f"distribution has 3. A site with a new attack stands out just as a faulty one does.{cut}",
        words=(0, 1, 6),
        prose=6,
    )
    band, by_round = gkernel.against_band(run), gkernel.by_round(shown, cut)
    return Section("G-Kernel", [band, table, by_round] if by_round.wide else [band, by_round, table])


def sites_section(run: Run) -> Section:
    shown, cut = shown_sites(run)
    scores = classes = None
    if len(known(shown["f1"])):
        chart = charts.scores_by_round(shown.numbers, shown.sites, shown["f1"], "weighted F1")
        scores = Figure("Scores by round at each site", chart, f"On each site's own test rows.{cut}")
    if held := {name: counts for name in shown.sites if (counts := run.sites[name].classes)}:
        names = run.card.classes or list(dict.fromkeys(name for each in held.values() for name in each))
        counts_ = np.array([[each.get(name, 0) for name in names] for each in held.values()], float)
        chart = charts.matrix(names, list(held), counts_, ("class", ""))
        noise = ", with privacy noise" if run.privacy else ""
        classes = Figure(
            "Classes by site", chart, f"Per cent of each site's training rows{noise}.{cut}", len(names) > 15
        )
    return Section("Sites", [scores, classes])


def gain_section(run: Run) -> Section:
    shown, cut = shown_sites(run)
    gains = {name: gain for name in shown.sites if (gain := run.sites[name].gain)}
    if not gains:
        return Section("Gain", [])
    gained = {name: each.weighted_f1.shared - each.weighted_f1.alone for name, each in gains.items()}
    gained = dict(sorted(gained.items(), key=lambda item: -item[1]))
    rows = [
        (
            name,
            decimal(gains[name].weighted_f1.alone),
            decimal(gains[name].weighted_f1.shared),
            f"{gain:+.3f}",
            _best_class(gains[name]),
        )
        for name, gain in gained.items()
    ]
    note = f"{sum(each > 0 for each in gained.values())} of {len(gained)} sites do better by joining.{cut}"
    header = ("Site", "Alone", "Joined", "Gain", "Class that gains most")
    return Section(
        "Gain",
        [
            Figure("Each site's gain over training alone", charts.bars(gained, "gain in weighted F1"), note),
            Table(
                "Weighted F1, alone and joined",
                header,
                rows,
                "Both on the same test rows.",
                (0, 4),
                wide=False,
            ),
        ],
    )


def _best_class(gain: Gain) -> str:
    gained = {
        name: each.shared - each.alone for name, each in gain.per_class.items() if each.shared > each.alone
    }
    if not gained:
        return NOTHING
    name = max(gained, key=gained.__getitem__)
    return f"{name} ({gained[name]:+.2f})"


def _by_concern(run: Run) -> list[str]:
    troubled = dict(
        zip(run.sites, run.history.had("rejected", "absent", "late").sum(axis=1).tolist(), strict=True)
    )
    return sorted(run.sites, key=lambda name: (-run.n0.get(name, 0), -troubled[name]))
