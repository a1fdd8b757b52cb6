"""`calibrate`."""

from pathlib import Path
from typing import Annotated

import typer

import fedsentry
from fedsentry.cli.app import app
from fedsentry.cli.detecting import Code, Model


@app.command()
def calibrate(
    path: Model,
    inputs: Annotated[list[str], typer.Argument(metavar="BENIGN...", help="traffic that holds no attack")],
    out: Annotated[Path, typer.Option(metavar="FILE", help="the new model file")],
    false_alarms: Annotated[
        float, typer.Option(metavar="SHARE", help="of rows that may raise an alert")
    ] = 0.01,
    model: Code = None,
) -> None:
    """Set a model's alert threshold on your own benign traffic."""
    from fedsentry.runs.outputs import check_output

    check_output(out, [path, *map(Path, inputs)])
    before = fedsentry.load(path, model)
    after = before.calibrated(inputs, false_alarms)
    after.save(out)
    print(f"The threshold was {before.card.threshold:.6g}, and is {after.card.threshold:.6g} in {out}.")
