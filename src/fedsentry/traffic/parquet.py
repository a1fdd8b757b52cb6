"""Parquet."""

from collections.abc import Iterator

import polars as pl

from fedsentry.traffic.stream import Stream, flattened

_CELLS_A_CHUNK = 1 << 23


def recognise(head: bytes) -> bool:
    return head.startswith(b"PAR1")


def read(stream: Stream) -> Iterator[pl.DataFrame]:
    table = pl.scan_parquet(stream.file, glob=False, hive_partitioning=False)
    rows = table.select(pl.len()).collect().item()
    step = _CELLS_A_CHUNK // max(1, table.collect_schema().len())
    for start in range(0, max(rows, 1), step):
        yield flattened(table.slice(start, step).collect())
