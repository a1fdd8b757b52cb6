"""The pages of a comparison and of a paper's reproduction."""

import re
from collections import defaultdict
from collections.abc import Mapping, Sequence, Sized
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from msgspec import Struct

from fedsentry.report import charts
from fedsentry.report.blocks import (
    NOTHING,
    Figure,
    Page,
    Section,
    Table,
    counted,
    decimal,
    percent,
    setting,
    size,
)
from fedsentry.report.history import Numbers, known
from fedsentry.report.records import record_of
from fedsentry.report.run import read_run
from fedsentry.report.run_page import settings_section
from fedsentry.runs.storage import check_format, load_json

FORMAT = 1
_METRICS = {"weighted_f1": "weighted F1", "macro_f1": "macro F1"}
_BASELINES = ("pooled", "alone")
Row = dict[str, Any]


class _Comparison(Struct):
    format: int
    comparison: list[Row]
    runs: list[Row]
    gains: list[Row] = []


class _Figures(Struct):
    title: str
    header: list[str]
    rows: list[list[Any]]


class _Reproduction(Struct):
    format: int
    tables: list[_Figures]
    notes: list[str]


@dataclass(frozen=True)
class _Repeat:
    """All that is kept of a run, since an experiment may have hundreds."""

    settings: dict[str, Any]
    curves: dict[str, Numbers]
    warnings: list[str]


def comparison_page(path: Path) -> Page:
    file = path / "comparison.json"
    found = record_of(load_json(file), _Comparison, file)
    check_format(file, found.format, FORMAT)
    splits: defaultdict[str, list[Row]] = defaultdict(list)
    for row in found.comparison:
        splits[row["split"]].append(row)
    sections, repeats = [], []
    for split, rows in splits.items():
        entrants: defaultdict[str, list[_Repeat]] = defaultdict(list)
        for row in found.runs:
            if row["split"] == split and (path / row["folder"]).is_dir():
                entrants[row["algorithm"]].append(_repeat(path / row["folder"]))
        repeats += [each for group in entrants.values() for each in group]
        gains = _gains([row for row in found.gains if row["split"] == split and row["class"] is None])
        sections.append(
            Section(f"Split {split}", [_ranking(rows), *_curves(entrants, _METRICS, split), gains])
        )
    algorithms = {row["algorithm"] for row in found.comparison}
    parts: dict[str, Sized] = {"algorithm": algorithms, "split": splits, "run": found.runs}
    return Page(
        title=path.resolve().name,
        subtitle=" · ".join(counted(len(each), noun) for noun, each in parts.items()),
        answer=" ".join(_winner(split, rows) for split, rows in splits.items()),
        warnings=_warnings(repeats),
        sections=[*sections, _shared_settings(repeats)],
    )


def reproduction_page(file: Path) -> Page:
    found = record_of(load_json(file), _Reproduction, file)
    check_format(file, found.format, FORMAT)
    tables = [
        Table(
            each.title,
            each.header,
            [
                [decimal(cell, 4) if isinstance(cell, float) else str(cell) for cell in row]
                for row in each.rows
            ],
        )
        for each in found.tables
    ]
    # Runs lie in GROUP/ENTRANT/seed-N.
    groups: defaultdict[Path, defaultdict[str, list[_Repeat]]] = defaultdict(lambda: defaultdict(list))
    for events in sorted(file.parent.rglob("seed-*/events.jsonl")):
        groups[events.parents[2]][events.parents[1].name].append(_repeat(events.parent))
    figures, repeats = [], []
    for group, entrants in groups.items():
        where = ", ".join(part for part in group.relative_to(file.parent).parts if part != "runs")
        metric = {"weighted_f1": "weighted F1"} if file.stem == "ids" else {"accuracy": "accuracy"}
        figures += _curves(_by_label(list(entrants.values())), metric, where)
        repeats += [each for entrant in entrants.values() for each in entrant]
    return Page(
        title=file.parent.resolve().name,
        subtitle=f"Reproduction: {file.stem}" + (f" · {counted(len(repeats), 'run')}" if repeats else ""),
        notes=found.notes,
        warnings=_warnings(repeats),
        sections=[Section("Results", tables), Section("Curves", figures), _shared_settings(repeats)],
    )


def differing(settings: Sequence[Mapping[str, Any]]) -> list[str]:
    keys = dict.fromkeys(key for each in settings for key in each)
    return [key for key in keys if any(each.get(key) != settings[0].get(key) for each in settings)]


def padded(curves: Sequence[Numbers]) -> Numbers:
    """Curves × rounds, with NaN after a run's end."""
    longest = max(map(len, curves))
    return np.array([np.pad(each, (0, longest - len(each)), constant_values=np.nan) for each in curves])


def _repeat(path: Path) -> _Repeat:
    run = read_run(path)
    curves = {metric: run.history.score(metric) for metric in (*_METRICS, "accuracy")}
    return _Repeat(run.status.settings, curves, run.warnings)


def _by_label(entrants: list[list[_Repeat]]) -> dict[str, list[_Repeat]]:
    settings = [each[0].settings for each in entrants]
    labels = [str(each.get("algorithm")) for each in settings]
    if len(set(labels)) < len(labels):
        keys = [key for key in differing(settings) if key not in ("algorithm", "client_rule")]
        labels = [
            ", ".join([label, *(f"{key} {setting(each.get(key, ''))}" for key in keys)])
            for label, each in zip(labels, settings, strict=True)
        ]
    return dict(zip(labels, entrants, strict=True))


def _curves(entrants: Mapping[str, list[_Repeat]], metrics: dict[str, str], where: str) -> list[Figure]:
    figures = []
    for metric, label in metrics.items():
        runs = [(name, each.curves[metric]) for name, repeats in entrants.items() for each in repeats]
        if not any(len(known(curve)) for _, curve in runs):
            continue
        table, means, spreads = padded([curve for _, curve in runs]), {}, {}
        for name in entrants:
            own = np.ma.masked_invalid(table[[each == name for each, _ in runs]])
            mean, deviation = own.mean(axis=0).filled(np.nan), own.std(axis=0, ddof=1).filled(0)
            means[name], spreads[name] = (
                mean,
                (np.maximum(mean - deviation, 0), np.minimum(mean + deviation, 1)),
            )
        figures.append(
            Figure(
                f"Test {label} by round" + (f": {where}" if where else ""),
                charts.scores(range(1, table.shape[1] + 1), means, label, spreads),
                "The mean over seeds, with one deviation shaded on each side.",
            )
        )
    return figures


def _spread(row: Row, name: str, digits: int = 3) -> str:
    deviation = row.get(f"{name}_std")
    return decimal(row[name], digits) + ("" if deviation is None else f" ± {deviation:.{digits}f}")


def _ranking(rows: list[Row]) -> Table:
    header = (
        "Algorithm",
        "Rank",
        "Weighted F1",
        "Macro F1",
        "False alarms",
        "Worst site",
        "At target",
        "Rounds to it",
        "Seconds to it",
        "Sent",
    )
    cells = [
        (
            row["algorithm"],
            str(rank) if row["weighted_f1"] is not None else NOTHING,
            _spread(row, "weighted_f1"),
            _spread(row, "macro_f1"),
            percent(row["false_alarm_rate"]),
            _spread(row, "worst_site_f1"),
            f"{row['runs_at_target']} of {row['runs']}",
            _spread(row, "rounds_to_target", 0),
            _spread(row, "seconds_to_target", 2),
            size(row["bytes_sent"]),
        )
        for rank, row in enumerate(rows, 1)
    ]
    note = (
        f"Mean ± deviation of {counted(rows[0]['runs'], 'run')}, on test rows. "
        f"The target is {decimal(rows[0]['target'])} on all sites' validation rows."
    )
    return Table("Ranking", header, cells, note)


def _winner(split: str, rows: list[Row]) -> str:
    scored = [row for row in rows if row["weighted_f1"] is not None]
    federated = [row for row in scored if row["algorithm"] not in _BASELINES] or scored
    if not federated:
        return ""
    best, *others = federated
    text = (
        f"On {split}, the best {'federated ' * (len(federated) < len(scored))}algorithm is "
        f"{best['algorithm']}, with weighted F1 {_spread(best, 'weighted_f1')}"
    )
    if not others:
        return f"{text}."
    if best["weighted_f1_std"] is None:
        return f"{text} on a single seed."
    second = others[0]
    close = best["weighted_f1"] - second["weighted_f1"] <= best["weighted_f1_std"] + second["weighted_f1_std"]
    return f"{text}, though its spread overlaps that of {second['algorithm']}." if close else f"{text}."


def _gains(rows: list[Row]) -> Table | None:
    gains: defaultdict[str, defaultdict[str, list[float]]] = defaultdict(lambda: defaultdict(list))
    for row in rows:
        gains[row["site"]][row["algorithm"]].append(row["gain"])
    algorithms = list(dict.fromkeys(row["algorithm"] for row in rows))
    cells = [
        (site, *(f"{np.mean(own[name]):+.3f}" if own[name] else NOTHING for name in algorithms))
        for site, own in gains.items()
    ]
    note = "In weighted F1, the mean over seeds."
    return (
        Table("Each site's gain over training alone", ("Site", *algorithms), cells, note) if cells else None
    )


def _warnings(repeats: list[_Repeat]) -> list[str]:
    """Each kind once: runs on the same data differ only in the figures and names that they quote."""
    kinds: defaultdict[str, list[str]] = defaultdict(list)
    for each in repeats:
        for text in each.warnings:
            kinds[re.sub(r"[\d.]+|: .*", "", text)].append(text)
    return [
        texts[0]
        if texts.count(texts[0]) == len(repeats)
        else f"In {len(texts)} of {len(repeats)} runs, such as: {texts[0]}"
        for texts in kinds.values()
    ]


def _shared_settings(repeats: list[_Repeat]) -> Section:
    settings = [each.settings for each in repeats]
    varied = differing(settings)
    shared = {key: value for each in settings[:1] for key, value in each.items() if key not in varied}
    return settings_section(shared, "Settings that all runs share")
