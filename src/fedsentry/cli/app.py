"""The command line's root, and the options that several commands share."""

import functools
import inspect
import tomllib
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any

import typer

from fedsentry.errors import FedsentryError
from fedsentry.settings import Settings

app = typer.Typer(
    no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False, rich_markup_mode=None
)

Data = Annotated[
    list[str] | None, typer.Argument(metavar="DATA...", help="files, folders or globs", show_default=False)
]
Config = Annotated[Path | None, typer.Option(metavar="FILE.toml", help="settings; options override them")]
Json = Annotated[bool, typer.Option("--json", help="print JSON instead of tables")]

# The settings that have an option of their own, with its placeholder. The rest go through --set.
_OPTIONS = {
    **{"test": "DATA", "label": "COLUMN", "benign": "VALUE", "drop": "COLUMN", "keep": "COLUMN"},
    **{"task": "attack|category|binary", "sites": "N", "split": "SPLIT", "site_split": "80/10/10"},
    **{"algorithm": "NAME", "model": "NAME", "recipe": "tuned|plain", "rounds": "N", "epochs": "N"},
    **{
        "window": "N",
        "seed": "N",
        "fault": "KIND:COUNT",
        "epsilon": "E",
        "fraction": "SHARE",
        "target": "SCORE",
        "threads": "N",
        "rules": "FILE.toml",
        "active_timeout": "SECONDS",
        "start_from": "MODEL",
        "false_alarms": "SHARE",
        "engine": "local|flare",
    },
}


def _version(asked: bool) -> None:
    if asked:
        from importlib.metadata import version

        print(f"fedsentry {version('fedsentry')}")
        raise typer.Exit


@app.callback()
def _root(
    version: Annotated[bool, typer.Option("--version", callback=_version, help="print the version")] = False,
) -> None:
    """Train one intrusion detector across hospitals while their traffic stays home."""


def with_settings(command: Callable[..., None]) -> Callable[..., None]:
    """Give a command the options of `Settings`. Those that the user set arrive as its `**settings`."""

    @functools.wraps(command)
    def call(set_: list[str] | None, **arguments: Any) -> None:
        given = {name: value for name in _OPTIONS if (value := arguments.pop(name)) is not None}
        settings = dict(map(_assignment, set_ or ())) | given
        if clash := settings.keys() & {*arguments, "on_round"}:
            raise FedsentryError(f"{min(clash)} cannot be given with --set. See --help for its own option.")
        command(**arguments, **settings)

    own = [
        each for each in inspect.signature(command).parameters.values() if each.kind is not each.VAR_KEYWORD
    ]
    any_setting = typer.Option(
        "--set", metavar="KEY=VALUE", help="any setting; `fedsentry settings` lists them"
    )
    added = [*map(_option, _OPTIONS), _parameter("set_", Annotated[list[str] | None, any_setting])]
    call.__signature__ = inspect.Signature(own + added)  # type: ignore[attr-defined]
    call.__annotations__ = {each.name: each.annotation for each in own + added}
    return call


def _option(name: str) -> inspect.Parameter:
    field = Settings.model_fields[name]
    many = field.default == ()
    suffix = (
        " (repeatable)" if many else "" if field.default in ("", None) else f" [default: {field.default}]"
    )
    flag = "--from" if name == "start_from" else f"--{name.replace('_', '-')}"
    option = typer.Option(flag, metavar=_OPTIONS[name], help=f"{field.description}{suffix}".replace("`", ""))
    return _parameter(name, Annotated[list[str] | None, option] if many else Annotated[str | None, option])


def _parameter(name: str, annotation: object) -> inspect.Parameter:
    return inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=annotation)


def _assignment(text: str) -> tuple[str, object]:
    key, equals, value = (part.strip() for part in text.partition("="))
    if not equals:
        raise FedsentryError(f"--set takes KEY=VALUE, and {text!r} has no equals sign.")
    try:
        # Lists and quoted text are TOML. Anything else is converted by the setting's own type.
        return key.replace("-", "_"), tomllib.loads(f"x = {value}")["x"] if value.startswith(
            ("[", '"')
        ) else value
    except tomllib.TOMLDecodeError as error:
        raise FedsentryError(f"The value in --set {text} is not TOML: {error}.") from None
