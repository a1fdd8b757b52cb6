"""`report` and `console`."""

from pathlib import Path
from typing import Annotated

import typer

from fedsentry.cli.app import app


@app.command()
def report(
    path: Annotated[
        Path, typer.Argument(metavar="RUN", help="the folder of a run, comparison or reproduction")
    ],
    members: Annotated[
        bool,
        typer.Option("--members", help="for all members: leave out sites that do not share their scores"),
    ] = False,
    out: Annotated[Path | None, typer.Option(metavar="FILE", help="[default: in RUN]")] = None,
) -> None:
    """Write a run's report: one HTML file that opens offline."""
    from fedsentry.cli.terminal import say
    from fedsentry.report import write_report

    say(str(write_report(path, members, out)))
