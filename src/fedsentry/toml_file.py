"""Read a TOML file that a user wrote, whatever is in it."""

import re
import tomllib
from pathlib import Path
from typing import Any

from fedsentry.errors import FedsentryError

LARGEST_FILE = 4 << 20
DEEPEST = 32
# The parser's time and memory grow with the square of a dotted key's length.
_LONG_DOTTED_KEY = re.compile(r"""(?:\.[ \t]*+(?:[\w-]++|"(?:[^"\\\n]|\\.)*+"|'[^'\n]*+')[ \t]*+){64}""")


def read_toml(path: str | Path, what: str) -> dict[str, Any]:
    """Return the file's table. `what` names the file in an error, as in "rules file"."""
    try:
        with Path(path).open("rb") as file:
            data = file.read(LARGEST_FILE + 1)
    except OSError as error:
        raise FedsentryError(f"Cannot read the {what} {path}: {error.strerror}. Check the path.") from error
    if len(data) > LARGEST_FILE:
        raise FedsentryError(f"{path} is over {LARGEST_FILE >> 20} MiB. Give a shorter {what}.")
    try:
        text = data.decode("utf-8-sig")
        if _LONG_DOTTED_KEY.search(text):
            raise RecursionError
        document = tomllib.loads(text)
        _check(document, DEEPEST)
    except RecursionError:
        raise FedsentryError(f"{path} is nested too deeply. Mend the {what}.") from None
    except ValueError as error:
        raise FedsentryError(f"{path} is not TOML in UTF-8: {error}. Mend the {what}.") from error
    return document


def _check(value: object, depth_left: int) -> None:
    """Python can parse values that it then cannot print in a message."""
    if depth_left < 0:
        raise RecursionError
    if isinstance(value, int) and value.bit_length() > 64:
        raise ValueError("a whole number has over 64 bits")
    if isinstance(value, dict | list):
        for inner in value.values() if isinstance(value, dict) else value:
            _check(inner, depth_left - 1)
