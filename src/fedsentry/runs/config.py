"""Settings as TOML."""

import tomllib
from pathlib import Path
from typing import Any

import tomli_w

from fedsentry.errors import FedsentryError
from fedsentry.runs.storage import save_text
from fedsentry.settings import Settings


def read_toml(path: Path) -> dict[str, Any]:
    try:
        return tomllib.loads(path.read_text("utf-8-sig"))
    except (OSError, ValueError) as error:
        reason = getattr(error, "strerror", None) or error
        raise FedsentryError(
            f"Cannot read the settings in {path}: {reason}. Give a TOML file in UTF-8."
        ) from None


def write_config(path: Path, settings: Settings) -> None:
    save_text(path, tomli_w.dumps(settings.model_dump(exclude_none=True)))
