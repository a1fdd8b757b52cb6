"""Zeek's conn.log as JSON lines, alone or in one stream with its other logs."""

from collections.abc import Iterator, Mapping
from typing import Any

import polars as pl

from fedsentry.flows import zeek
from fedsentry.flows.blocks import Blocks
from fedsentry.flows.envelopes import Envelope, read_records, records_in
from fedsentry.flows.lines import TEXT, leave_out, parse_json

_PATH = "_path"
_SCOPE = "id"
# Searching is slow, and a log in which so many lines are no connection has none.
_MOST_TRIES = 1_000


def is_connection(record: Mapping[str, Any]) -> bool:
    """Whether `record` has all the fields that a connection must have."""
    return not zeek.missing(_names(record).values())


def is_log(record: Mapping[str, Any]) -> bool:
    """Whether a connection comes from Zeek, and not from a table of someone's own features."""
    return zeek.is_log(_names(record).values())


def names_its_log(record: Mapping[str, Any]) -> bool:
    """Whether `record` comes from a stream of several of Zeek's logs."""
    return _PATH in record and "ts" in record


def read(source: Blocks, envelope: Envelope) -> Iterator[pl.DataFrame]:
    """Yield the connections, and count the records of other logs."""
    first: dict[str, Any] = {}
    for lines in read_records(source, envelope):
        first = first or _first_connection(lines[TEXT])
        # JSON leaves out what is unset, so the first record does not tell which of Zeek's fields are logged.
        names = zeek.kept(source, [*zeek.COLUMNS, *_names(first).values()])
        cells = _cells(lines, first, names)
        is_other = pl.col("ts").is_not_null() & pl.all_horizontal(pl.col("conn_state", "orig_pkts").is_null())
        is_other &= ~pl.col(_PATH).eq_missing("conn")
        cells = leave_out(source, cells, is_other, zeek.OTHER_LOGS)
        # Zeek leaves out a duration of 0 together with the payload. Any other is not known.
        is_instant = pl.col("orig_bytes").is_null() & pl.col("orig_pkts").is_not_null()
        yield zeek.flows(source, cells.lazy(), names, is_instant=is_instant, is_sound=pl.lit(True))


def _names(record: Mapping[str, Any]) -> dict[str, str]:
    """The name of each field in the flow table. A log shipper may have made the dotted fields one object."""
    names: dict[str, str] = {}
    for key, value in record.items():
        keys = [f"{key}.{part}" for part in value] if key == _SCOPE and isinstance(value, dict) else [key]
        names |= {key: zeek.standard_name(key) for key in keys}
    return names


def _first_connection(texts: pl.Series) -> dict[str, Any]:
    for text in texts.filter(texts.str.contains("(?i)conn_state")).head(_MOST_TRIES):
        for envelope, record in records_in(text):
            # Half of a surrogate pair is no text, and cannot name a column.
            has_sound_names = all(name.isprintable() for name in _names(record))
            if not envelope and has_sound_names and is_connection(record) and is_log(record):
                return record
    return {}


def _cells(lines: pl.DataFrame, first: Mapping[str, Any], names: list[str]) -> pl.DataFrame:
    """Parse the fields for `names`, which are spelled as in the `first` connection."""
    spelling = {name: key for key, name in _names(first).items()}
    keys = {name: spelling.get(name, name) for name in (*names, _PATH)}
    is_nested = isinstance(first.get(_SCOPE), dict)
    schemas = []
    for types in (zeek.COLUMNS, {}):
        fields: dict[str, pl.DataType] = {key: types.get(name, pl.String()) for name, key in keys.items()}
        if is_nested:
            scoped = [key for key in fields if key.startswith(f"{_SCOPE}.")]
            fields[_SCOPE] = pl.Struct({key.partition(".")[2]: fields.pop(key) for key in scoped})
        schemas.append(fields)
    cells = parse_json(lines, *schemas)
    if is_nested:
        cells = cells.unnest(_SCOPE, separator=".")
    return cells.rename({key: name for name, key in keys.items()})
