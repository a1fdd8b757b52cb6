"""Read a TOML file that a user wrote, whatever is in it."""

import re
import tomllib
from pathlib import Path
from typing import Any

from fedsentry.errors import FedsentryError

LARGEST_FILE = 1 << 20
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
    too_deep = FedsentryError(f"{path} is nested too deeply. Mend the {what}.")
    try:
        text = data.decode("utf-8-sig")
        if _LONG_DOTTED_KEY.search(text):
            raise too_deep
        return tomllib.loads(text)
    except RecursionError:
        raise too_deep from None
    except ValueError as error:
        raise FedsentryError(f"{path} is not TOML in UTF-8: {error}. Mend the {what}.") from error
