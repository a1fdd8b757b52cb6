"""The G-Kernel's view: which sites stood out, when, and why."""

import numpy as np

from fedsentry.report import charts
from fedsentry.report.blocks import Cell, Figure, counted
from fedsentry.report.history import OUTCOMES, History, known
from fedsentry.report.run import Run

DEVIATIONS = "deviations above the centre"
_REJECTIONS = {
    "too far": "lay far from the others",
    "too large": "was much longer than the others",
    "flagged": "was flagged",
    "non-finite": "held numbers that are not finite",
    "misshapen": "had the wrong shape",
    "no rows": "came from no rows",
}


def by_round(shown: History, cut: str) -> Figure:
    """`shown` is the history of the sites that have room, and `cut` says so if some do not."""
    chart = charts.outcomes(shown.numbers, shown.sites, shown["outcome"], OUTCOMES)
    note = f"A flagged update still counts; a rejected one does not.{cut}"
    return Figure("Each site's updates by round", chart, note, wide=chart["height"] > charts.TALL)


def against_band(run: Run) -> Figure | None:
    history = run.history
    worse = np.fmax(history["loss_z"], history["distance_z"])
    judged = {name: row for name, row in zip(history.sites, worse, strict=True) if len(known(row))}
    if not judged:
        return None
    ranked = sorted(judged, key=lambda name: -run.n0.get(name, 0))
    # With no suspect, the few that come nearest.
    count = min(sum(name in judged for name in run.suspects), charts.MOST_LINES) or 3
    curves, spreads = {name: judged[name] for name in ranked[:count]}, {}
    if rest := [judged[name] for name in ranked[count:]]:
        spreads[f"range of {counted(len(rest), 'other site')}"] = np.fmin.reduce(rest), np.fmax.reduce(rest)
    return Figure(
        "Sites against the accepted band",
        charts.lines(history.numbers, curves, DEVIATIONS, spreads, run.band),
        "The larger of two measures: the shared model's loss on the site's rows, and its update's distance "
        "from the median update. A site above the band stands out.",
    )


def verdict(run: Run, site: History) -> Cell:
    """`site` is the history of one site."""
    name = site.sites[0]
    if site.had("rejected").sum() > site.had("accepted", "flagged").sum():
        return Cell("rejected", "bad")
    if name in run.suspects:
        return Cell("flagged", "warn")
    return Cell("healthy", "good") if name in run.n0 else Cell("not judged", "quiet")


def why(run: Run, site: History) -> str:
    name, sentences = site.sites[0], []
    for field, finding in (
        ("loss_z", "The shared model fitted its rows unusually badly"),
        ("distance_z", "Its update lay unusually far from the others"),
    ):
        values = known(site[field])
        # A round in which the gate pardoned the site does not count against it.
        if len(beyond := site[field][(site[field] > run.band) & (site["flagged"] == 1)]):
            rounds = f"{len(beyond):,} of {counted(len(values), 'round')}"
            sentences.append(f"{finding} in {rounds} ({np.median(beyond):.1f} deviations).")
    if rejected := site.had("rejected").sum():
        reason = site.rejections.get(name, "")
        sentences.append(
            f"Rejected in {counted(rejected, 'round')}; the last such update "
            f"{_REJECTIONS.get(reason, f'was {reason}')}."
        )
    for outcome, words in (("absent", "No answer"), ("late", "Late")):
        if count := site.had(outcome).sum():
            sentences.append(f"{words} in {counted(count, 'round')}.")
    if fault := run.sites[name].fault:
        sentences.append(f"Simulated fault: {fault}.")
    return " ".join(sentences)
