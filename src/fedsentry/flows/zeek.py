"""Zeek's conn.log, tab-separated or as JSON lines."""

import re
from collections.abc import Iterable, Iterator, Mapping
from itertools import pairwise
from typing import Any

import polars as pl

from fedsentry.errors import FedsentryError, listing
from fedsentry.flows.blocks import Blocks
from fedsentry.flows.clock import LATEST_SECOND
from fedsentry.flows.lines import LINE, TEXT, epoch_seconds, keep_good, parse_json, read_lines

FIELDS_LINE = "#fields\t"

_TEXT, _COUNT, _SECONDS = pl.String(), pl.Int64(), pl.Float64()
_COLUMNS: dict[str, pl.DataType] = {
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
_NEVER_READ = ("local_orig", "local_resp", "tunnel_parents", "ip_proto", "community_id")
_PASSED_THROUGH = re.compile(r"label|class|categor|attack|traffic|^(orig|resp)_l2_addr$", re.IGNORECASE)
# Zeek's packages add a few fields each. Many more make a table of someone's own features.
_MOST_OTHER_FIELDS = 25
# IoT-23 sets its label columns off with three spaces.
_SPACES = "   "
_SOUND = "#sound"
_WHAT = "a connection in Zeek's format"


def is_header(line: str) -> bool:
    return _is_log(_fields(line))


def is_record(record: Mapping[str, Any]) -> bool:
    return all(name in record for name in _REQUIRED) and _is_log(record)


def _is_log(fields: Iterable[str]) -> bool:
    others = set(fields) - set(_COLUMNS)
    return "flow_kind" not in others and len(others) <= _MOST_OTHER_FIELDS


def _fields(header: str) -> list[str]:
    return header.rstrip().replace(_SPACES, "\t").split("\t")[1:]


def read_json(source: Blocks, first_fields: list[str]) -> Iterator[pl.DataFrame]:
    # JSON leaves out what is unset, so the first record does not tell which of Zeek's fields are logged.
    names = [*_COLUMNS, *filter(_PASSED_THROUGH.search, first_fields)]
    source.tally.other_fields |= set(first_fields) - {*names, *_NEVER_READ}
    for lines in read_lines(source):
        cells = parse_json(lines, dict.fromkeys(names, _TEXT) | _COLUMNS, dict.fromkeys(names, _TEXT))
        if cells["ts"].dtype == _TEXT and cells["ts"].str.contains("T", literal=True).any():
            cells = cells.with_columns(pl.coalesce(epoch_seconds(pl.col("ts")).cast(_TEXT), "ts"))
        yield _flows(source, cells.lazy().with_columns(pl.lit(True).alias(_SOUND)), names)


def read_tsv(source: Blocks) -> Iterator[pl.DataFrame]:
    header = ""
    names: list[str] = []
    for lines in read_lines(source):
        # The header comes again after each rotation, and may have changed.
        headers = lines[TEXT].str.starts_with(FIELDS_LINE).arg_true().to_list()
        for start, end in pairwise(sorted({0, *headers, lines.height})):
            if start in headers:
                header = lines[TEXT][start]
                _check(source, _fields(header))
                names = names or _names(_fields(header))
                source.tally.other_fields |= set(_fields(header)) - {*names, *_NEVER_READ}
            rows = lines[start:end].filter(pl.col(TEXT).str.starts_with("#").ne_missing(True))
            if header:
                yield _flows(source, _split(rows, header, names), names)
            else:
                keep_good(source, rows, pl.col(LINE) < 0, "below a #fields line")


def _names(fields: list[str]) -> list[str]:
    known = [name for name in _COLUMNS if name in fields or name == "duration"]
    return [*known, *dict.fromkeys(filter(_PASSED_THROUGH.search, fields))]


def _check(source: Blocks, fields: list[str]) -> None:
    if missing := [name for name in _REQUIRED if name not in fields]:
        raise FedsentryError(f"{source.name} is a Zeek log without {listing(missing)}. Give Zeek's conn.log.")


def _split(rows: pl.DataFrame, header: str, names: list[str]) -> pl.LazyFrame:
    fields, text = _fields(header), pl.col(TEXT)
    if _SPACES in header:
        text = text.str.replace_all(_SPACES, "\t", literal=True)

    def cell(index: int) -> pl.Expr:
        return pl.col(TEXT).struct[index]

    def value(name: str) -> pl.Expr:
        if name not in fields:
            return pl.lit(None, _TEXT)
        return pl.when(cell(fields.index(name)) != "-").then(cell(fields.index(name)))

    sound = cell(len(fields) - 1).is_not_null() & cell(len(fields)).is_null()
    cells = rows.lazy().with_columns(text.str.split_exact("\t", len(fields)))
    return cells.select(LINE, sound.alias(_SOUND), *(value(name).alias(name) for name in names))


def _flows(source: Blocks, cells: pl.LazyFrame, names: list[str]) -> pl.DataFrame:
    """Give each column of text its type, and drop the lines where that fails."""
    numbers = [name for name in names if _COLUMNS.get(name, _TEXT) != _TEXT]
    typed = cells.with_columns(
        *(pl.col(name).cast(_COLUMNS[name], strict=False) for name in numbers),
        pl.sum_horizontal(pl.col(numbers).is_null()).alias("#unset"),
    )
    good = pl.all_horizontal(
        _SOUND,
        pl.sum_horizontal(pl.col(numbers).is_null()) == pl.col("#unset"),
        pl.col(_REQUIRED).is_not_null(),
        pl.col("id.orig_p", "id.resp_p").is_between(0, 65_535),
        pl.col("ts", "duration").fill_null(0).abs() < LATEST_SECOND,
    )
    flows = keep_good(source, typed.collect(), good, _WHAT).select(names)
    return flows.with_columns(pl.col("duration").fill_null(0), flow_kind=pl.lit("connection"))
