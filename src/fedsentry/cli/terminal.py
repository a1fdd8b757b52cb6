"""Tables on standard output and progress on standard error. Users' text is never read as markup."""

import json
import sys
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from rich import box
from rich.console import Console
from rich.progress import BarColumn, Progress, TextColumn, TimeRemainingColumn
from rich.table import Table

from fedsentry.settings import Settings

_SECONDS_BETWEEN_LINES = 5


def printable(text: str) -> str:
    """Control characters in a label could redraw the terminal, so they are spelt out."""
    return "".join(each if each.isprintable() else each.encode("unicode_escape").decode() for each in text)


def say(text: str = "") -> None:
    print(printable(text))


def note(text: str) -> None:
    print(printable(text), file=sys.stderr)


def show_json(content: object) -> None:
    print(json.dumps(content, indent=1))


def show_table(
    title: str, header: Sequence[str], rows: Iterable[Sequence[object]], text_columns: int = 1
) -> None:
    table = Table(
        title=printable(title), title_justify="left", title_style="bold", box=box.SIMPLE_HEAD, pad_edge=False
    )
    for n, name in enumerate(header):
        table.add_column(printable(name), justify="left" if n < text_columns else "right", overflow="fold")
    for row in rows:
        table.add_row(*map(cell, row))
    table.min_width = len(title)
    Console(markup=False, emoji=False, highlight=False, width=None if sys.stdout.isatty() else 200).print(
        table
    )


def cell(value: object) -> str:
    match value:
        case None:
            return "-"
        case float():
            return f"{value:.3f}"
        case int():
            return f"{value:,}"
    return printable(str(value))


@contextmanager
def progress() -> Iterator[Callable[..., None]]:
    """A callback for finished rounds: a bar on a terminal, and elsewhere a line now and then."""
    columns = TextColumn("{task.description}", markup=False), BarColumn(), TimeRemainingColumn()
    bar = Progress(
        *columns,
        console=Console(stderr=True),
        transient=True,
        disable=not sys.stderr.isatty(),
        refresh_per_second=4,
    )
    task, last_line = bar.add_task("reading", total=None), time.monotonic()

    def on_round(event: dict[str, Any], settings: Settings, run: int = 0, runs: int = 1) -> None:
        nonlocal last_line
        text = (
            f"run {run + 1}/{runs}  " * (runs > 1)
            + f"{settings.algorithm}  round {event['round']}/{settings.rounds}"
        )
        if event["validation"]:
            text += f"  validation F1 {event['validation']['weighted_f1']:.3f}"
        if flagged := sum(bool(site.get("flagged")) for site in event["sites"].values()):
            text += f"  {flagged} flagged"
        bar.update(task, description=text, total=runs, completed=run + event["round"] / settings.rounds)
        if bar.disable and (
            time.monotonic() - last_line > _SECONDS_BETWEEN_LINES
            or (run, event["round"]) == (runs - 1, settings.rounds)
        ):
            note(text)
            last_line = time.monotonic()

    if bar.disable:
        yield on_round
    else:
        with bar:
            yield on_round
