"""Whole connections and timed slices mean different things, and never mix."""

from collections.abc import Iterable, Mapping

import polars as pl

from fedsentry.errors import FedsentryError

# Short enough to alert on a connection that lasts for hours.
DEFAULT_TIMEOUT = 10.0
COLUMN = "active_timeout"


def timeout_in(frame: pl.DataFrame, name: str) -> float | None:
    """The active timeout of a chunk of our flow table, or None for any other table."""
    if "flow_kind" not in frame.columns or COLUMN not in frame.columns:
        return None
    found = frame[COLUMN].cast(pl.Float64, strict=False).drop_nulls().unique().sort()
    return one_timeout({f"part {n + 1} of {name}": each for n, each in enumerate(found)})


def timeout_for_captures(asked: float | None, others: Iterable[float | None]) -> float:
    return next((each for each in (asked, *others) if each is not None), DEFAULT_TIMEOUT)


def one_timeout(timeouts: Mapping[str, float | None]) -> float | None:
    """The timeout that all these inputs share."""
    first = {timeout: name for name, timeout in reversed(list(timeouts.items())) if timeout is not None}
    if len(first) > 1:
        (one, one_name), (other, other_name) = sorted(first.items())[:2]
        raise FedsentryError(
            f"{one_name} has {_rows(one)} and {other_name} has {_rows(other)}. They do not mix. "
            "Logs hold whole connections; to train on captures alike, pass --active-timeout 0."
        )
    return next(iter(first), None)


def _rows(timeout: float) -> str:
    return f"slices of {timeout:g} s" if timeout else "whole connections"
