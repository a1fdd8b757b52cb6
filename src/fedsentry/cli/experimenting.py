"""`compare`, `reproduce` and `demo`."""

import tempfile
from pathlib import Path
from typing import Annotated, Any

import typer

import fedsentry
from fedsentry.cli.app import Config, Data, Json, app, with_settings

Out = Annotated[Path, typer.Option(metavar="DIR", help="a new folder, or an interrupted one to go on with")]


@app.command()
@with_settings
def compare(
    out: Out,
    data: Data = None,
    algorithms: Annotated[str, typer.Option(metavar="A,B", help="[default: Kirch's six]")] = "",
    splits: Annotated[str, typer.Option(metavar="S,T", help="[default: that of --split]")] = "",
    repeats: Annotated[int, typer.Option(metavar="N", help="runs of each, on as many seeds")] = 5,
    ray: Annotated[
        str | None, typer.Option(metavar="ADDRESS", help="spread the runs over a Ray cluster")
    ] = None,
    config: Config = None,
    as_json: Json = False,
    **settings: Any,
) -> None:
    """Compare algorithms on identical partitions."""
    from fedsentry.cli import terminal

    if algorithms or "algorithm" in settings:
        settings["algorithms"] = _words(algorithms or settings.pop("algorithm"))
    with terminal.progress() as on_round:
        found = fedsentry.compare(
            data,
            out,
            splits=_words(splits),
            repeats=repeats,
            config=config,
            ray=ray,
            on_round=on_round,
            **settings,
        )
    if as_json:
        return terminal.show_json(found.table.to_dicts())
    for (split,), part in found.table.group_by("split", maintain_order=True):
        header = (
            "algorithm",
            "weighted F1",
            "macro F1",
            "worst site",
            "at target",
            "rounds",
            "seconds",
            "MB sent",
        )
        title = (
            f"{split}: mean ± deviation of {repeats} runs; the target is "
            f"{terminal.cell(part['target'][0])} on all sites' validation rows"
        )
        terminal.show_table(title, header, map(_comparison_row, part.to_dicts()))
    terminal.note(f"The tables and the runs are in {found.path}.")
    return None


@app.command()
@with_settings
def reproduce(
    name: Annotated[str, typer.Argument(metavar="ids|platform|gfedprox|synthetic")],
    out: Out,
    data: Annotated[
        Path | None, typer.Option(metavar="DIR", help="the folder that holds the downloads")
    ] = None,
    repeats: Annotated[int | None, typer.Option(metavar="N", help="[default: the paper's]")] = None,
    **settings: Any,
) -> None:
    """Run a paper's experiment, and print our figures beside its own."""
    from fedsentry.cli import terminal

    with terminal.progress() as on_round:
        found = fedsentry.reproduce(name, data, out, repeats=repeats, on_round=on_round, **settings)
    for table in found.tables:
        terminal.show_table(table.title, table.header, table.rows)
    for difference in found.notes:
        terminal.say(f"Note: {difference}")


@app.command()
def demo(
    out: Annotated[
        Path | None, typer.Option(metavar="DIR", help="keep the captures and the run here")
    ] = None,
    seed: Annotated[int, typer.Option(metavar="N", min=0, help="seeds the traffic and the run")] = 0,
) -> None:
    """Go the whole way on synthetic captures. Needs no download, and sends no packet."""
    from fedsentry.cli import alert_table, terminal, views
    from fedsentry.experiments import demo
    from fedsentry.runs.folder import RunFolder

    if out:
        RunFolder(out).check_unused()
    terminal.say(
        "This traffic is synthetic. It shows how fedsentry works and proves nothing about detection."
    )
    terminal.show_table(
        "Each hospital's capture holds two attacks",
        ("hospital", "attacks"),
        [(name, ", ".join(each)) for name, each in demo.HOSPITALS.items()],
        2,
    )
    with tempfile.TemporaryDirectory() as scratch, terminal.progress() as on_round:
        run, alerts = demo.demo(out or Path(scratch), seed, on_round)
    views.show_summary(run.summary)
    alert_table.show_alerts("Alerts for a new capture, which holds all five attacks", alerts)
    terminal.say(
        f"The captures, the run and its report are in {out}."
        if out
        else "`--out DIR` keeps the captures, the run and its report."
    )


def _words(text: str) -> list[str]:
    return [word.strip() for word in text.split(",") if word.strip()]


def _comparison_row(row: dict[str, Any]) -> tuple[object, ...]:
    def spread(name: str, digits: int) -> str | None:
        mean, deviation = row[name], row[f"{name}_std"]
        return (
            None
            if mean is None
            else f"{mean:.{digits}f}" + ("" if deviation is None else f" ± {deviation:.{digits}f}")
        )

    scores = (spread(name, 3) for name in ("weighted_f1", "macro_f1", "worst_site_f1"))
    to_target = (
        f"{row['runs_at_target']}/{row['runs']}",
        spread("rounds_to_target", 0),
        spread("seconds_to_target", 1),
    )
    return row["algorithm"], *scores, *to_target, f"{row['bytes_sent'] / 1e6:.1f}"
