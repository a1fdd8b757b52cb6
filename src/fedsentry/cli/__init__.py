"""The `fedsentry` command: arguments in, calls out. Each command imports what it needs when it runs."""

import gc
import os
import sys

from typer.models import CommandInfo

from fedsentry.cli import calibrating, detecting, experimenting, federating, training, viewing
from fedsentry.cli.app import app, refuse_repeated_options
from fedsentry.errors import FedsentryError

__all__ = ["calibrating", "detecting", "experimenting", "federating", "main", "training", "viewing"]


_FIRST = ("demo", "inspect", "train", "compare", "reproduce", "report", "console", "flows", "detect")


def main() -> None:
    # Imports and events make many objects and little garbage, and collecting often costs a tenth of a short
    # run.
    gc.set_threshold(100_000)
    app.registered_commands.sort(key=_place_in_help)
    refuse_repeated_options(app)
    # A class name that the terminal cannot show must not end a finished run.
    sys.stdout.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    try:
        try:
            app(prog_name="fedsentry")
        finally:
            sys.stdout.flush()
    except FedsentryError as error:
        _fail(str(error))
    except OSError as error:
        # Python would try the failed write again as it exits.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        if not isinstance(error, BrokenPipeError):
            _fail(f"{error.filename or 'Cannot write the output'}: {error.strerror}.")


def _place_in_help(command: CommandInfo) -> int:
    name = command.name or getattr(command.callback, "__name__", "")
    return _FIRST.index(name) if name in _FIRST else len(_FIRST)


def _fail(message: str) -> None:
    from fedsentry.cli.terminal import printable

    print(f"Error: {printable(message)}", file=sys.stderr)
    sys.exit(2)
