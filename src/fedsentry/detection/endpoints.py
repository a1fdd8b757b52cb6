"""When a row happened and between whom, as far as its columns tell."""

import time

import numpy as np
import polars as pl
from numpy.typing import NDArray

from fedsentry.flows.clock import LATEST_SECOND
from fedsentry.flows.protocols import NAMES, OTHER_NAME
from fedsentry.traffic.cells import Cells, Rows, as_text
from fedsentry.traffic.order import columns_by_kind, seconds_of

ENDS = {
    "id.orig_h": "source address",
    "id.orig_p": "source port",
    "id.resp_h": "destination address",
    "id.resp_p": "destination port",
}
_PROTO_COLUMNS = ("proto", "protocol")
_SPELLINGS = {str(number): name for number, name in NAMES.items()} | {"ipv6-icmp": "icmp", "icmpv6": "icmp"}
# Logs keep ICMP's type in the ports, and 0 for the other protocols that have none.
PORTLESS = ["icmp", "arp", OTHER_NAME]


def times_of(frame: pl.DataFrame) -> NDArray[np.float64]:
    """Seconds since 1970. Rows that tell no time happen now."""
    column = columns_by_kind(frame).get("time")
    seconds = seconds_of(frame[column]) if column else None
    return np.full(frame.height, time.time()) if seconds is None else seconds.clip(0, LATEST_SECOND)


def endpoints_of(frame: pl.DataFrame, rows: Rows | None = None) -> pl.DataFrame:
    """Zeek's five columns for `rows`, or for all, null where the frame has no counterpart."""
    columns = columns_by_kind(frame)
    if rows is not None:
        needed = {*_PROTO_COLUMNS, *(columns.get(kind) for kind in ENDS.values())}
        frame = frame.with_row_index("#").select("#", *needed.intersection(frame.columns))[rows]
    unknown = pl.repeat(None, frame.height, dtype=pl.String, eager=True)
    found = {}
    for name, kind in ENDS.items():
        if kind not in columns:
            found[name] = unknown
        elif kind.endswith("port"):
            found[name] = _ports(frame[columns[kind]])
        else:
            found[name] = as_text(frame[columns[kind]]).str.strip_chars(" ")
    proto = next((frame[name] for name in _PROTO_COLUMNS if name in frame.columns), unknown)
    proto = as_text(proto)
    names = {each: each.lower().removesuffix(".0") for each in proto.unique().drop_nulls()}
    changes = {each: _SPELLINGS.get(name, name) for each, name in names.items()}
    if any(each != name for each, name in changes.items()):
        proto = proto.replace(changes)
    return pl.DataFrame(found | {"proto": proto})


def _ports(cells: pl.Series) -> pl.Series:
    if not cells.dtype.is_numeric():
        cells = pl.Series(Cells.of(cells.to_frame("dport"), ["dport"]).numbers[:, 0])
    return cells.cast(pl.UInt16, strict=False)
