"""Settings as TOML, and how those that an earlier release stored become today's."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import msgspec
import tomli_w

from fedsentry.runs import storage
from fedsentry.settings import Settings
from fedsentry.toml_file import read_toml

# Of a run folder, and of stored settings wherever they lie.
FORMAT = 3
NAME = "config.toml"
# For each format, the settings that it added, with the values that earlier ones worked by.
_ADDED: dict[int, dict[str, object]] = {2: {"whitening": 0.0, "dropout": 0.0, "even_pace": False}}


class _Facts(msgspec.Struct):
    """What run.json tells about the settings beside it."""

    format: int
    data: dict[str, Any] = {}  # a real run has none


def read_config(path: Path) -> dict[str, Any]:
    """The settings of a run from a TOML file, in today's format.

    A file that states no format is today's, unless it lies in the folder of a run that states one.
    """
    values = read_toml(path, "settings file")
    if "format" not in values and path.name == NAME and path.with_name("run.json").is_file():
        return _as_its_run_took_them(values, path.with_name("run.json"))
    stated = values.pop("format", FORMAT)
    storage.check_format(path, stated, FORMAT)
    return migrated(values, stated)


def write_config(path: Path, settings: Settings) -> None:
    """Write every setting, and the format that they are in."""
    storage.save_text(path, tomli_w.dumps({"format": FORMAT, **settings.model_dump(exclude_none=True)}))


def migrated(values: Mapping[str, Any], stored_format: int) -> dict[str, Any]:
    """Settings of that format, with the values that it worked by for those that it lacked."""
    lacked: dict[str, object] = {}
    for later_format, added in _ADDED.items():
        if later_format > stored_format:
            lacked |= added
    return lacked | dict(values)


def _as_its_run_took_them(values: Mapping[str, Any], run_file: Path) -> dict[str, Any]:
    """Before format 3, only run.json stated the format, names became labels unasked, and no label or
    connection was doubted.
    """
    try:
        facts = msgspec.convert(storage.load_json(run_file), _Facts)
    except msgspec.ValidationError as error:
        raise storage.damaged(run_file, error) from None
    storage.check_format(run_file, facts.format, FORMAT)
    if facts.format == FORMAT:
        return dict(values)
    by_name = "file or folder names" in str(facts.data.get("label"))
    return {"label_by_name": by_name, "as_written": bool(facts.data)} | migrated(values, facts.format)
