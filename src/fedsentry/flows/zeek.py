"""The fields of Zeek's conn.log, in either of its formats."""

import re
from collections.abc import Collection, Sequence

import polars as pl

from fedsentry.flows import protocols
from fedsentry.flows.blocks import Blocks
from fedsentry.flows.clock import LATEST_SECOND
from fedsentry.flows.lines import epoch_seconds, keep_good
from fedsentry.flows.sides import ONE_WAY

OTHER_LOGS = "records of other Zeek logs than conn.log"

_TEXT, _COUNT, _SECONDS = pl.String(), pl.Int64(), pl.Float64()
COLUMNS: dict[str, pl.DataType] = {
    "ts": _SECONDS,
    "uid": _TEXT,
    "id.orig_h": _TEXT,
    "id.orig_p": _COUNT,
    "id.resp_h": _TEXT,
    "id.resp_p": _COUNT,
    "proto": _TEXT,
    "service": _TEXT,
    "duration": _SECONDS,
    "orig_bytes": _COUNT,
    "resp_bytes": _COUNT,
    "conn_state": _TEXT,
    "missed_bytes": _COUNT,
    "history": _TEXT,
    "orig_pkts": _COUNT,
    "orig_ip_bytes": _COUNT,
    "resp_pkts": _COUNT,
    "resp_ip_bytes": _COUNT,
}
_REQUIRED = ("ts", "id.orig_h", "id.orig_p", "id.resp_h", "id.resp_p", "proto", "conn_state")
# These tell of the sensor's set-up, or repeat other fields.
_NEVER_READ = {"local_orig", "local_resp", "tunnel_parents", "ip_proto", "community_id"}
_NEVER_READ |= {"_path", "_write_ts", "_system_name", "_node"}
# Names that start with # are for the readers' own columns, and Polars takes those with ^ for patterns.
_PASSED_THROUGH = re.compile(
    r"^(?![#^]).*(label|class|categor|attack|traffic)|^(orig|resp)_l2_addr$", re.IGNORECASE
)
# Zeek's packages add a few fields each. Many more make a table of someone's own features.
_MOST_OTHER_FIELDS = 25
_SCOPED = re.compile(r"^id[\W_]{0,2}((orig|resp)_[hp])\Z")
# A side that went on after its SYN or SYN-ACK has been answered.
_HANDSHAKE_AND_MORE = r"S.*[AD]|h.*[ad]"
_PROTOCOLS = [*protocols.NAMES.values(), protocols.OTHER_NAME]
_WHAT = "a connection in Zeek's format"


def standard_name(field: str) -> str:
    """Spell one of Zeek's own fields as it is by default, whatever the scope separator and letter case."""
    name = _SCOPED.sub(r"id.\1", field.strip().lower())
    return name if name in COLUMNS or name in _NEVER_READ else field


def missing(fields: Collection[str]) -> list[str]:
    """The fields that a connection needs and `fields` lacks."""
    return [name for name in _REQUIRED if name not in fields]


def is_log(fields: Collection[str]) -> bool:
    """Whether these are the fields of a log, and not of a table that was made from one."""
    others = [name for name in fields if name not in COLUMNS]
    repeats = len(fields) - len(set(fields))
    return "flow_kind" not in others and len(others) + repeats <= _MOST_OTHER_FIELDS


def kept(source: Blocks, fields: Sequence[str], names: list[str] | None = None) -> list[str]:
    """Choose the columns for a log with `fields`, unless their `names` are settled. Note the other fields."""
    if not names:
        known = [name for name in COLUMNS if name in fields or name == "duration"]
        names = [*known, *dict.fromkeys(filter(_PASSED_THROUGH.search, fields))]
    source.tally.other_fields |= set(fields) - {*names, *_NEVER_READ}
    return names


def flows(
    source: Blocks,
    cells: pl.LazyFrame,
    names: list[str],
    is_instant: pl.Expr,
    is_sound: pl.Expr,
) -> pl.DataFrame:
    """Give each column its type, and drop the lines where that fails or that are not sound.

    An unset duration is 0 where `is_instant` holds.
    """
    written = cells.collect()
    types = {name: COLUMNS[name] for name in names if COLUMNS.get(name, _TEXT) != _TEXT}
    typed = written.with_columns(pl.col(name).cast(dtype, strict=False) for name, dtype in types.items())
    numbers = [
        _odd_numbers(written[name]) for name in types if typed[name].null_count() > written[name].null_count()
    ]
    typed = typed.with_columns(number for number, _ in numbers)
    typed = typed.with_columns(ts=_in_seconds(typed["ts"]))
    unread = {f"#{is_bad.name}": is_bad for _, is_bad in numbers if is_bad.any()}
    typed = typed.with_columns(**unread)
    checks = (
        is_sound.alias("the number of its cells"),
        *(~pl.col(mark).alias(mark[1:]) for mark in unread),
        pl.col(_REQUIRED).is_not_null(),
        pl.col("id.orig_p", "id.resp_p").is_between(0, 65_535),
        pl.col("ts", "duration").fill_null(0).abs() < LATEST_SECOND,
    )
    rows = keep_good(source, typed, checks, _WHAT)
    if not rows["proto"].is_in(_PROTOCOLS).all():
        rows = rows.with_columns(pl.col("proto").str.strip_chars().str.to_lowercase())
    rows = rows.with_columns(pl.col("duration").fill_null(pl.when(is_instant).then(0.0)))
    return rows.select(*names, _one_way(names).alias(ONE_WAY), flow_kind=pl.lit("connection"))


def _odd_numbers(cells: pl.Series) -> tuple[pl.Series, pl.Series]:
    """Read a column in which not all are plain numbers, and mark the cells that are set and are none."""
    # Programs that convert Zeek's logs keep its mark for unset, and write whole numbers as decimals.
    cells = cells.set(cells.is_in(["-", ""]).fill_null(False), None)
    numbers = cells.str.strip_chars().str.strip_suffix(".0").cast(COLUMNS[cells.name], strict=False)
    if cells.name == "ts" and numbers.null_count() > cells.null_count():
        numbers = numbers.fill_null(pl.select(epoch_seconds(pl.lit(cells))).to_series())
    return numbers, numbers.is_null() & cells.is_not_null()


def _in_seconds(times: pl.Series) -> pl.Series:
    """A time that is centuries ahead counts milli-, micro- or nanoseconds."""
    for _ in range(3):
        is_ahead = (times >= LATEST_SECOND).fill_null(False)
        if not is_ahead.any():
            break
        times = pl.Series(times.to_numpy() / 1_000).zip_with(is_ahead, times)
    return times


def _one_way(names: list[str]) -> pl.Expr:
    if not {"orig_pkts", "resp_pkts"} <= set(names):
        return pl.lit(None, pl.Boolean)
    # Without a history, a side that closes after several packets is the next best proof.
    has_closed = pl.col("conn_state").is_in(["SF", "SH", "SHR"]) & (
        pl.col("orig_pkts") + pl.col("resp_pkts") > 3
    )
    is_conversation = has_closed & (pl.col("proto") == "tcp")
    if "history" in names:
        is_conversation = pl.col("history").str.contains(_HANDSHAKE_AND_MORE).fill_null(is_conversation)
    return pl.when(is_conversation).then((pl.col("orig_pkts") == 0) | (pl.col("resp_pkts") == 0))
