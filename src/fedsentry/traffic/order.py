"""When each row happened, which host sent it, and which connection it belongs to."""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass

import numpy as np
import polars as pl
from numpy.typing import NDArray

from fedsentry.traffic.cells import Rows, as_text
from fedsentry.traffic.names import kind_of
from fedsentry.traffic.slices import timeout_in

_ENDS = ("source address", "source port", "destination address", "destination port")
# Addresses and ports that come back after this many seconds are a new connection.
IDLE_SECONDS = 600


@dataclass(frozen=True)
class Order:
    """For each row its time, its sender and the first row of its connection, where the table tells."""

    times: NDArray[np.float64] | None
    hosts: NDArray[np.uint64] | None
    connections: Rows | None
    connection_columns: tuple[str, ...] = ()  # what the connections were told by


def columns_by_kind(frame: pl.DataFrame) -> dict[str | None, str]:
    return {kind_of(column): column for column in sorted(frame.columns, key=_preference, reverse=True)}


def marks_of(frame: pl.DataFrame, dropped: Collection[str] = ()) -> pl.DataFrame:
    """What a chunk has of `time` (as written), `host` and `connection` (hashes, to compare and not to
    store). No mark is taken from the `dropped` columns.
    """
    first = columns_by_kind(frame.drop(dropped, strict=False))
    marks = []
    if "time" in first:
        marks.append(frame[first["time"]].alias("time"))
    if "source address" in first:
        marks.append(host_of(frame[first["source address"]]).alias("host"))
    match connection_columns(frame, dropped):
        case [flow_id]:
            names = as_text(frame[flow_id])
            hashes = names.hash()
            # Our own slices are never parted, so an id that was overwritten must not join them.
            if timeout_in(frame, "the table") and all(kind in first for kind in _ENDS):
                hashes += _ends_hash(frame, [first[kind] for kind in _ENDS])
            marks.append(hashes.set(names.is_null(), None).alias("connection"))
        case [_, _, _, _] as ends:
            marks.append(_ends_hash(frame, ends).alias("connection"))
    return pl.DataFrame(marks)


def connection_columns(frame: pl.DataFrame, dropped: Collection[str]) -> tuple[str, ...]:
    """A flow id, or else both ends' addresses and ports. A table with no times has none."""
    if "time" not in columns_by_kind(frame):
        return ()
    first = columns_by_kind(frame.drop(dropped, strict=False))
    if "flow id" in first and first["flow id"] != "tunnel_parents":
        return (first["flow id"],)
    return tuple(first[kind] for kind in _ENDS) if all(kind in first for kind in _ENDS) else ()


def host_of(column: pl.Series) -> pl.Series:
    return as_text(column).fill_null("").str.strip_chars().str.strip_suffix(".0").hash()


def order_of(chunks: list[pl.DataFrame], told_by: tuple[str, ...], notes: list[str]) -> Order:
    """Join the chunks' marks. A mark counts only if every chunk has it."""

    def joined(mark: str) -> pl.Series | None:
        if not all(mark in chunk.columns for chunk in chunks):
            return None
        return pl.concat([chunk.select(mark) for chunk in chunks], how="vertical_relaxed")[mark]

    written, hosts, names = joined("time"), joined("host"), joined("connection")
    times = None if written is None else seconds_of(written)
    if (
        times is None
        and written is not None
        and len(odd := as_text(written).str.extract(r"(.*\w.*)").drop_nulls())
    ):
        notes.append(f"Times such as {odd[0]!r} could not be read, so row order stands in for time.")
        times = np.arange(len(written), dtype=np.float64) / 1000
    elif times is not None and len(times) > 1 and times.min() == times.max():
        notes.append("Every row has the same time, so row order stands in for time.")
    connections = None
    # With the times dropped, a connection is still kept whole.
    if names is not None and (times is not None or written is None):
        connections = _connections(names, np.zeros(len(names)) if times is None else times)
    return Order(times, None if hosts is None else hosts.to_numpy(), connections, told_by)


def _ends_hash(frame: pl.DataFrame, ends: Sequence[str]) -> pl.Series:
    """The same in both directions."""
    hashes = [host_of(frame[end]).to_numpy() for end in ends]
    return pl.Series(hashes[0] * (hashes[1] | 1) + hashes[2] * (hashes[3] | 1))


def _preference(column: str) -> tuple[bool, bool, str]:
    return column not in ("uid", "ts"), column in ("tunnel_parents", "community_id"), column


def seconds_of(written: pl.Series) -> NDArray[np.float64] | None:
    """Seconds since 1970, or None if these are no times that can be read."""
    if not written.dtype.is_numeric():
        written = as_text(written).str.strip_chars()
        written = written.set(written.is_in(["", "-"]), None)
    if written.null_count() == len(written):
        return None
    for seconds in _readings(written):
        if seconds.null_count() - written.null_count() <= len(written) // 1000:
            times: NDArray[np.float64] = (
                seconds.fill_nan(None).fill_null(strategy="forward").fill_null(strategy="backward").to_numpy()
            )
            # Epoch times also come in milli-, micro- and nanoseconds.
            return times / float(1000 ** np.searchsorted([1e11, 1e14, 1e17], np.median(times)))
    return None


def _readings(written: pl.Series) -> Iterable[pl.Series]:
    yield written.cast(pl.Float64, strict=False)
    text = written.cast(pl.String).str.replace(r"(Z| UTC)$", "")
    dates = ("%Y-%m-%dT", "%Y-%m-%d ", "%Y/%m/%d ", "%d/%m/%Y ", "%m/%d/%Y ", "%d.%m.%Y ")
    clocks = ("%H:%M:%S%.f", "%H:%M:%S%.f%#z", "%I:%M:%S %p", "%H:%M")
    for date in dates:
        parsed = [text.str.to_datetime(date + clock, strict=False, time_zone="UTC") for clock in clocks]
        yield pl.select(pl.coalesce(parsed).dt.epoch("us") / 1e6).to_series()


def _connections(names: pl.Series, times: NDArray[np.float64]) -> Rows:
    """For each row, the first row of its connection."""
    hashes = names.fill_null(pl.int_range(len(names), dtype=pl.UInt64, eager=True)).to_numpy()
    order = np.lexsort((times, hashes))
    starts = np.r_[True, (np.diff(hashes[order]) != 0) | (np.diff(times[order]) > IDLE_SECONDS)]
    first = np.empty(len(order), np.intp)
    first[order] = order[starts][starts.cumsum() - 1]
    return first
