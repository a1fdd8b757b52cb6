"""What the console shows of a run beyond its report: its state, its sites' presence and their resources."""

from dataclasses import replace
from datetime import datetime
from urllib.parse import urlencode

import numpy as np

from fedsentry.console.presence import presence
from fedsentry.errors import listing
from fedsentry.report import charts, gkernel
from fedsentry.report.blocks import NOTHING, Cell, Figure, Page, Section, Table, Tile, Tone, decimal, size
from fedsentry.report.history import OUTCOMES, History, Numbers, known, latest, numbers_of
from fedsentry.report.run import Run
from fedsentry.report.run_page import run_page
from fedsentry.report.sites import shown_sites
from fedsentry.report.status import Status

_TONES: dict[str, Tone] = {
    **dict.fromkeys(("running", "connected"), "good"),
    **dict.fromkeys(("stopping", "stopped", "late"), "warn"),
    **dict.fromkeys(("failed", "interrupted", "unreadable", "gone"), "bad"),
}


def badge(word: str) -> Cell:
    return Cell(word, _TONES.get(word, "quiet"))


def link(page: str, **query: str) -> str:
    return f"/{page}?{urlencode(query)}"


def progress(status: Status) -> Cell:
    planned = status.settings.get("rounds")
    return Cell(f"{status.round:,} of {planned:,}", bar=status.round / planned) if planned else Cell(NOTHING)


def phase(status: Status) -> str:
    """Of a live run. A simulation logs no phases."""
    if not status.live:
        return ""
    return status.phase.phase if status.phase else "training"


def activity(status: Status) -> str:
    sentences = []
    if status.state == "stopping":
        sentences.append("The run ends after this round.")
    if status.live and status.phase:
        sentences += [f"Waiting for {listing(names, 6)}."] if (names := status.phase.waiting_for) else []
        sentences.append(status.phase.message or "")
    if status.last_round and status.last_round.time:
        sentences.append(f"Last round ended {clock(status)}.")
    return " ".join(sentences)


def clock(status: Status) -> str:
    time = status.last_round.time if status.last_round else None
    return f"{datetime.fromtimestamp(time):%Y-%m-%d %H:%M:%S}" if time else NOTHING


def headcount(run: Run) -> list[Cell]:
    """Of a live run."""
    states: dict[str, list[str]] = {}
    for name, state in presence(run).items() if run.status.live else ():
        states.setdefault(state, []).append(name)
    return [
        replace(
            badge(state),
            text=f"{len(names):,} {state}" + ("" if state == "connected" else f": {listing(names, 2)}"),
        )
        for state, names in sorted(states.items())
    ]


def live_page(run: Run, name: str) -> Page:
    page = run_page(run, lambda site: link("site", run=name, site=site))
    # Whoever watches a run looks at the sites first.
    sections = sorted(page.sections, key=lambda each: each.title != "G-Kernel")
    sections.insert(2, _federation(run, name))
    return replace(page, sections=sections, lead=None if run.status.live else page.lead)


def site_page(run: Run, name: str) -> Page:
    site = run.history.only([name])
    rounds, kernel = site.numbers, []
    measures = {
        "loss of the shared model": site["loss_z"][0],
        "distance of the update": site["distance_z"][0],
    }
    if measures := {label: values for label, values in measures.items() if len(known(values))}:
        chart = charts.lines(rounds, measures, gkernel.DEVIATIONS, accepted_below=run.band)
        kernel.append(Figure("Against the accepted band", chart, "Above the band, the site stands out."))
    for title, field, draw, unit, note in (
        ("Kurtosis of its update", "kurtosis", charts.lines, "kurtosis", "A normal distribution has 3."),
        ("Score by round", "f1", charts.scores, "weighted F1", "On the site's own test rows."),
    ):
        if len(known(site[field])):
            kernel.append(Figure(title, draw(rounds, {unit: site[field][0]}, unit), note))
    if len(known(site["outcome"])):
        chart = charts.outcomes(rounds, [name], site["outcome"], OUTCOMES)
        kernel.insert(0, Figure("Its updates by round", chart, wide=True))
    return Page(
        title=name,
        subtitle=f"A site in the run {run.name}",
        answer=gkernel.why(run, site) or "This site has not been flagged, rejected or late.",
        tiles=[
            Tile("Verdict", gkernel.verdict(run, site).text),
            Tile("n0", decimal(run.n0.get(name), 2), "share of rounds flagged"),
            Tile("Kurtosis", decimal(latest(site["kurtosis"]), 1), "of its last update"),
            Tile("Rows", decimal(run.sites[name].rows, 0)),
        ],
        sections=[Section("By round", kernel), Section("Resources", _resources(site))],
    )


def _federation(run: Run, name: str) -> Section:
    if not (run.status.live or run.history.rounds):
        return Section("Federation", [])
    shown, cut = shown_sites(run)
    states, figures, rows = presence(run), _resources(run.history), []
    for each in sorted(shown.sites, key=lambda each: states[each] == "connected"):
        site = shown.only([each])
        outcome = latest(site["outcome"])
        row = [Cell(each, link=link("site", run=name, site=each)), badge(states[each])]
        row.append(Cell(NOTHING if outcome is None else OUTCOMES[int(outcome)]))
        if figures:
            seconds = (decimal(latest(site[field]), 2) for field in ("seconds", "cpu_seconds"))
            totals = (size(np.nansum(site[field])) for field in ("bytes_sent", "bytes_received"))
            row += map(Cell, (*seconds, size(latest(site["memory_bytes"])), *totals))
        rows.append(row)
    header = ["Site", "Now" if run.status.live else "At the end", "Last update"]
    if figures:
        header += ["Seconds", "CPU seconds", "Memory", "Sent", "Received"]
        note = "Seconds and memory are of the site's last round; sent and received are totals."
    else:
        note = "Sites report CPU, memory and network when each has its own process, as with --engine flare."
        figures = _traffic(run.history)
    table = Table("Who is there", header, rows, note + cut, (0, 1, 2), wide=len(header) > 3) if rows else None
    return Section("Federation", [table, *figures])


def _resources(history: History) -> list[Figure]:
    measures: dict[tuple[str, str], Numbers] = {
        ("CPU by round", "CPU seconds"): history["cpu_seconds"],
        ("Memory by round", "MB"): history["memory_bytes"] / 1e6,
        ("Network by round", "MB sent and received"): (history["bytes_sent"] + history["bytes_received"])
        / 1e6,
    }
    return [
        Figure(title, charts.amounts_by_round(history.numbers, history.sites, values, unit))
        for (title, unit), values in measures.items()
        if len(known(values))
    ]


def _traffic(history: History) -> list[Figure]:
    ways = {"updates, from the sites": "bytes_up", "models, to the sites": "bytes_down"}
    curves = {
        label: numbers_of(getattr(each, way) / 1e6 for each in history.rounds) for label, way in ways.items()
    }
    if not any(each.any() for each in curves.values()):
        return []
    return [
        Figure(
            "Network by round",
            charts.amounts_by_round(history.numbers, list(curves), np.array([*curves.values()]), "MB"),
            "All sites together.",
        )
    ]
