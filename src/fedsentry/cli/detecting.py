"""`detect`."""

import sys
from contextlib import nullcontext
from pathlib import Path
from typing import Annotated

import typer

import fedsentry
from fedsentry.cli.app import app


@app.command()
def detect(
    path: Annotated[Path, typer.Argument(metavar="MODEL", help="a model file or a run folder")],
    inputs: Annotated[list[str], typer.Argument(metavar="INPUT...", help="files, folders or globs")],
    format_: Annotated[str, typer.Option("--format", metavar="csv")] = "csv",
    every_row: Annotated[
        bool, typer.Option("--all", help="a row for each input row, not only attacks")
    ] = False,
    out: Annotated[Path | None, typer.Option(metavar="FILE", help="instead of standard output")] = None,
    model: Annotated[str | None, typer.Option(metavar="MODULE:FACTORY", help="your own model's code")] = None,
) -> None:
    """Score traffic with a trained model."""
    from fedsentry.runs.spreadsheet import to_csv
    from fedsentry.runs.storage import replacing
    from fedsentry.traffic.sources import sources_of

    detector = fedsentry.load(path, model)
    chunks = (chunk for source in sources_of(inputs) for chunk in detector.scan(source, []))
    with replacing(out) if out else nullcontext(sys.stdout.buffer) as file:
        for n, chunk in enumerate(chunks):
            verdicts = detector.verdicts(chunk.probabilities).with_row_index("row", 1)
            file.write(
                to_csv(verdicts if every_row else verdicts.filter(verdicts["score"] > 0.5), header=n == 0)
            )
