"""Parquet."""

import re
from collections.abc import Iterator

import polars as pl

from fedsentry.traffic.expansion import memory_for
from fedsentry.traffic.stream import Stream, check_width, flattened

_CELLS_A_CHUNK = 1 << 23
_ROWS_A_CHUNK = 1 << 18


def recognise(head: bytes) -> bool:
    """The magic bytes, unless they begin the name of a column."""
    return re.match(rb"PAR1(?![\w,;|\t])", head) is not None


def read(stream: Stream) -> Iterator[pl.DataFrame]:
    table = pl.scan_parquet(stream.seekable_file(), glob=False, hive_partitioning=False)
    check_width(table.collect_schema().len(), stream.name)
    width = flattened(pl.DataFrame(schema=table.collect_schema())).width
    rows = table.select(pl.len()).collect().item()
    if stream.reading.strict:
        stream.reading.expansion.check_room(stream.name, memory_for(rows, table.collect_schema()))
    step = min(_ROWS_A_CHUNK, _CELLS_A_CHUNK // max(1, width))
    for start in range(0, max(rows, 1), step):
        yield flattened(table.slice(start, step).collect())
