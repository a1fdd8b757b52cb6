"""`calibrate`."""

from pathlib import Path
from typing import Annotated

import typer

import fedsentry
from fedsentry.cli.app import app
from fedsentry.cli.detecting import Code, Model, NoHeader


@app.command()
def calibrate(
    path: Model,
    inputs: Annotated[
        list[str], typer.Argument(metavar="BENIGN...", help="benign traffic, or labelled traffic")
    ],
    out: Annotated[Path, typer.Option(metavar="FILE", help="the new model file")],
    false_alarms: Annotated[
        float, typer.Option(metavar="SHARE", help="of rows that may raise an alert")
    ] = 0.01,
    label: Annotated[str, typer.Option(metavar="COLUMN", help="label column, if it is not recognised")] = "",
    benign: Annotated[
        list[str] | None, typer.Option(metavar="VALUE", help="a label of normal traffic (repeatable)")
    ] = None,
    rules: Annotated[
        Path | None, typer.Option(metavar="FILE.toml", help="labels by address, port and time")
    ] = None,
    no_header: NoHeader = False,
    model: Code = None,
) -> None:
    """Set a model's alert threshold on your own benign traffic."""
    from fedsentry.cli.terminal import note, say
    from fedsentry.detection import calibration
    from fedsentry.detection.alerts import require_benign
    from fedsentry.detection.sample import Labelling
    from fedsentry.detection.scoring import Scan
    from fedsentry.runs.model_file import save_model
    from fedsentry.runs.outputs import claimed

    detector = fedsentry.load(path, model)
    card = detector.card
    require_benign(card)
    labelling = Labelling.of(label, benign or (), rules)
    scan = Scan(card, detector.model, header=not no_header, strict=False)
    with claimed(out, [path, rules, *map(Path, inputs)]):
        try:
            found = calibration.calibrate(card, scan.all_of(inputs), false_alarms, labelling)
        finally:
            # They may tell why the input is refused. The error for input without rows holds them already.
            for remark in scan.account.notes() if scan.account.rows.total() else ():
                note(remark)
        save_model(out, found.card, detector.weights)
    for warning in found.warnings:
        note(f"Warning: {warning}")
    say(f"The threshold was {card.threshold:.6g}, and is {found.card.threshold:.6g} in {out}.")
    for remark in found.notes:
        say(remark)
