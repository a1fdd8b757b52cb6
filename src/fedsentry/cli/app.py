"""The command line's root, and the options that several commands share."""

import functools
import inspect
import tomllib
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any

import typer
from typer.core import TyperCommand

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
# The settings that a flag turns from their default: the flag, the value that it sets, and its help.
_FLAGS = {
    "header": ("--no-header", False, "tables have no header; their columns are named 1, 2, ..."),
    "label_by_name": ("--label-by-name", True, Settings.model_fields["label_by_name"].description),
}


class _Command(TyperCommand):
    """Refuses a second value for an option that takes one, where Typer would drop the first."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        _, _, given = self.make_parser(ctx).parse_args(list(args))
        for option in given:
            takes_one_value = not (option.multiple or getattr(option, "is_flag", False))
            if takes_one_value and given.count(option) > 1:
                raise FedsentryError(f"{option.opts[0]} is given more than once. Give it one value.")
        return super().parse_args(ctx, args)


def refuse_repeated_options(group: typer.Typer) -> None:
    """Make every command in `group`, and in the groups under it, refuse an option that is given twice."""
    for command in group.registered_commands:
        command.cls = _Command
    for each in group.registered_groups:
        assert each.typer_instance is not None
        refuse_repeated_options(each.typer_instance)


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
        settings = {name: value for name in _OPTIONS if (value := arguments.pop(name)) is not None}
        settings |= {name: value for name, (_, value, _) in _FLAGS.items() if arguments.pop(name)}
        for name, value in map(_assignment, set_ or ()):
            if name in settings:
                raise FedsentryError(f"The setting {name} is given more than once. Give it in one place.")
            settings[name] = value
        if clash := settings.keys() & {*arguments, "on_round"}:
            raise FedsentryError(f"{min(clash)} cannot be given with --set. See --help for its own option.")
        command(**arguments, **settings)

    own = [
        each for each in inspect.signature(command).parameters.values() if each.kind is not each.VAR_KEYWORD
    ]
    any_setting = typer.Option(
        "--set", metavar="KEY=VALUE", help="any setting; `fedsentry settings` lists them"
    )
    added = [
        *map(_option, _OPTIONS),
        *map(_flag, _FLAGS),
        _parameter("set_", Annotated[list[str] | None, any_setting]),
    ]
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


def _flag(name: str) -> inspect.Parameter:
    flag, _, meaning = _FLAGS[name]
    return _parameter(name, Annotated[bool | None, typer.Option(flag, help=meaning)])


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
