"""The one exception that reports a user's mistake, and the one warning."""

import difflib
from collections.abc import Iterable


class FedsentryError(Exception):
    """Bad input or settings. The message names the cause and the remedy."""


class FedsentryWarning(UserWarning):
    """Part of the input was not used, or is unlike what the model was trained on."""


def listing(names: Iterable[str], most: int = 12) -> str:
    """Join names for a message, cutting a long list short."""
    names = list(names)
    rest = f" and {len(names) - most} more" if len(names) > most else ""
    return ", ".join(names[:most]) + rest


def suggestion(given: str, known: Iterable[str]) -> str:
    """Say which of `known` was probably meant, or else list them."""
    known = list(known)
    close = difflib.get_close_matches(given, known, n=1)
    return f"Did you mean {close[0]!r}?" if close else f"Choose from: {listing(known, 50)}."
