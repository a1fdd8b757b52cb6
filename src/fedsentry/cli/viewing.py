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


@app.command()
def console(
    path: Annotated[Path, typer.Argument(metavar="DIR", help="a folder with runs and alert files under it")],
    port: Annotated[int | None, typer.Option(metavar="N", help="[default: 8765, or any free one]")] = None,
) -> None:
    """Watch runs and alerts live, in a browser on this machine."""
    from fedsentry.cli.terminal import note
    from fedsentry.console.server import serve

    def announce(link: str) -> None:
        note("Open this link. Whoever has it can read and stop the runs. Ctrl-C ends the console.")
        print(link, flush=True)

    serve(path, port, announce)
