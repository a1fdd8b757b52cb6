"""The tables of a comparison, from its run folders."""

from pathlib import Path
from typing import Any

import polars as pl

from fedsentry.runs.folder import Event, RunFolder
from fedsentry.settings import Settings
from fedsentry.simulation.alone import gains
from fedsentry.training.loop import reached

Row = dict[str, Any]
SCORES = ("weighted_f1", "macro_f1", "accuracy", "false_alarm_rate")
NEAR_BEST = 0.98


def run_row(folder: RunFolder, name: str, settings: Settings) -> Row:
    summary = folder.summary()
    at_sites = [site["test"]["weighted_f1"] for site in summary["sites"].values() if site.get("test")]
    return {
        "algorithm": settings.algorithm,
        "split": settings.split,
        "seed": settings.seed,
        **{score: (summary["test"] or {}).get(score) for score in SCORES},
        "worst_site_f1": min(at_sites, default=None),
        "rounds": summary["rounds"],
        "seconds": summary["seconds"],
        "bytes_sent": summary["bytes_up"] + summary["bytes_down"],
        "folder": name,
    }


def ranking(
    runs: dict[str, Row], path: Path, target: float | None, metric: str
) -> tuple[pl.DataFrame, pl.DataFrame]:
    """A row for each algorithm and split, with means and sample deviations, and a row for each run."""
    events = {name: _judged_rounds(RunFolder(path / name), row) for name, row in runs.items()}
    best: dict[str, float] = {}
    # Private runs have no validation scores, and a baseline beside them sets no target that they could meet.
    if all(RunFolder(path / name).summary()["validation"] for name in runs):
        for name, row in runs.items():
            last = events[name][-1]["validation"][metric] if events[name] else 0
            best[row["split"]] = max(best.get(row["split"], 0), last)
    rows = [
        row | _to_target(events[name], target or NEAR_BEST * best.get(row["split"], 0), metric)
        for name, row in runs.items()
    ]
    floats = (*SCORES, "worst_site_f1", "target", "rounds_to_target", "seconds_to_target")
    frame = pl.DataFrame(rows, schema_overrides=dict.fromkeys(floats, pl.Float64))
    spread = (*SCORES, "worst_site_f1", "rounds_to_target", "seconds_to_target")
    table = frame.group_by("split", "algorithm", maintain_order=True).agg(
        pl.len().alias("runs"),
        *(each for name in spread for each in (pl.mean(name), pl.std(name).alias(f"{name}_std"))),
        pl.first("target"),
        pl.count("rounds_to_target").alias("runs_at_target"),
        pl.mean("seconds", "bytes_sent"),
    )
    first_seen = pl.col("split").replace_strict(
        {split: n for n, split in enumerate(dict.fromkeys(frame["split"]))}
    )
    return table.sort(first_seen, -pl.col("weighted_f1"), nulls_last=True, maintain_order=True), frame


def site_gains(runs: dict[str, Row], path: Path) -> pl.DataFrame:
    """Each site's F1 alone and with the shared model, for each class and, where `class` is null,
    weighted over all.
    """
    alone = {(row["split"], row["seed"]): name for name, row in runs.items() if row["algorithm"] == "alone"}
    rows = []
    for name, row in runs.items():
        if row["algorithm"] != "alone" and (other := alone.get((row["split"], row["seed"]))):
            run = {key: row[key] for key in ("algorithm", "split", "seed")}
            for site, gain in gains(
                RunFolder(path / name).summary(), RunFolder(path / other).summary()
            ).items():
                by_class = [(None, gain["weighted_f1"]), *gain["per_class"].items()]
                rows += [run | {"site": site, "class": label} | scores for label, scores in by_class]
    return pl.DataFrame(rows, infer_schema_length=None)


def _judged_rounds(folder: RunFolder, row: Row) -> list[Event]:
    """The rounds whose validation scores are on all sites' rows, without what they hold about each site."""
    # Before format 3, a site alone was validated on its own rows.
    if row["algorithm"] == "alone" and folder.facts()["format"] < 3:
        return []
    return [{key: event[key] for key in ("round", "seconds", "validation")} for event in folder.rounds()]


def _to_target(events: list[Event], target: float, metric: str) -> Row:
    seconds = 0.0
    for event in events:
        seconds += event["seconds"]
        if reached(event, target, metric):
            return {"target": target, "rounds_to_target": event["round"], "seconds_to_target": seconds}
    return {"target": target or None, "rounds_to_target": None, "seconds_to_target": None}
