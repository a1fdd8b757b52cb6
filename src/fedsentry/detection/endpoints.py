"""When a row happened and between whom, as far as its columns tell."""

import time

import numpy as np
import polars as pl
from numpy.typing import NDArray

from fedsentry.flows.clock import LATEST_SECOND
from fedsentry.flows.protocols import NAMES
from fedsentry.traffic.cells import Cells, Rows, as_text
from fedsentry.traffic.order import columns_by_kind, seconds_of

ENDS = {
    "id.orig_h": "source address",
    "id.orig_p": "source port",
    "id.resp_h": "destination address",
    "id.resp_p": "destination port",
}
_PROTO_COLUMNS = ("proto", "protocol")


def times_of(frame: pl.DataFrame) -> NDArray[np.float64]:
    """Seconds since 1970. Rows that tell no time happen now."""
    column = columns_by_kind(frame).get("time")
    seconds = seconds_of(frame[column]) if column else None
    return np.full(frame.height, time.time()) if seconds is None else seconds.clip(0, LATEST_SECOND)


def endpoints_of(frame: pl.DataFrame) -> pl.DataFrame:
    """Zeek's five columns, null where the frame has no counterpart."""
    columns, unknown = columns_by_kind(frame), pl.repeat(None, frame.height, dtype=pl.String, eager=True)
    found = {}
    for name, kind in ENDS.items():
        if kind not in columns:
            found[name] = unknown
        elif kind.endswith("port"):
            numbers = Cells.of(frame.select(pl.col(columns[kind]).alias("dport")), ["dport"]).numbers[:, 0]
            found[name] = pl.Series(numbers).cast(pl.UInt16, strict=False)
        else:
            found[name] = as_text(frame[columns[kind]]).str.strip_chars()
    proto = next((as_text(frame[name]) for name in _PROTO_COLUMNS if name in frame.columns), unknown)
    numbered = {str(number): name for number, name in NAMES.items()}
    return pl.DataFrame(found | {"proto": proto.str.to_lowercase().str.strip_suffix(".0").replace(numbered)})


def addresses_of(frame: pl.DataFrame, rows: Rows) -> dict[str, pl.Series | pl.Expr]:
    columns = columns_by_kind(frame)
    return {
        end: as_text(frame[columns[kind]].gather(rows)) if kind in columns else pl.lit(None, pl.String)
        for end, kind in (("source", "source address"), ("target", "destination address"))
    }
