"""`train`, `inspect` and `settings`."""

from pathlib import Path
from typing import Annotated, Any

import typer

import fedsentry
from fedsentry.cli.app import Config, Data, Json, app, with_settings
from fedsentry.settings import Settings


@app.command()
@with_settings
def train(
    out: Annotated[Path, typer.Option(metavar="RUN", help="a new folder for the run")],
    data: Data = None,
    config: Config = None,
    resume: Annotated[bool, typer.Option("--resume", help="go on with the run in RUN")] = False,
    gain: Annotated[bool, typer.Option("--gain", help=Settings.model_fields["gain"].description)] = False,
    as_json: Json = False,
    **settings: Any,
) -> None:
    """Simulate a federation on labelled traffic."""
    from fedsentry.cli import terminal, views

    settings |= {"gain": True} if gain else {}
    with terminal.progress() as on_round:
        run = fedsentry.train(data, out, config=config, resume=resume, on_round=on_round, **settings)
    (terminal.show_json if as_json else views.show_summary)(run.summary)
    terminal.note(f"The run is in {run.path}.")


@app.command()
@with_settings
def inspect(data: Data = None, config: Config = None, as_json: Json = False, **settings: Any) -> None:
    """Show the classes, and each column used or left out and why."""
    from fedsentry.cli import terminal, views

    (terminal.show_json if as_json else views.show_description)(
        fedsentry.inspect(data, config=config, **settings)
    )


@app.command("settings")
def list_settings() -> None:
    """List what --set and --config take."""
    from fedsentry.cli.terminal import show_table

    rows = [
        (name, "" if field.default in ((), None) else str(field.default), field.description)
        for name, field in Settings.model_fields.items()
    ]
    show_table("Settings, with the defaults of fedavg under tuned", ("key", "default", "meaning"), rows, 3)
