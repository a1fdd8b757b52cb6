"""JSON lines: one object a row."""

import json
from collections.abc import Iterator, Mapping

import polars as pl

from fedsentry.flows.lines import DEEPEST_JSON, nested_too_deeply
from fedsentry.traffic.names import key_of
from fedsentry.traffic.stream import EMPTY_ROWS, MAX_COLUMNS, Stream, check_width, flattened, unique_titles
from fedsentry.traffic.text import line_blocks

# The time that Polars takes to find the keys grows as lines times keys, and so does a chunk's memory.
_CELLS_A_CHUNK = 1 << 22
_LINES_A_PIECE = _CELLS_A_CHUNK // MAX_COLUMNS
_FIRST_LINES = 100
_Cells = dict[str, str | None]


def recognise(head: bytes) -> bool:
    """Also below a line of something else, which is then named as bad and not taken for a header."""
    text = head.removeprefix(b"\xef\xbb\xbf").lstrip()
    return text.startswith(b"{") or any(line.startswith(b'{"') for line in text.split(b"\n", 5)[:5])


def read(stream: Stream) -> Iterator[pl.DataFrame]:
    """A chunk has every column seen so far, since a writer may leave out the keys that have no value."""
    seen: dict[str, str] = {}
    lines_before = 0
    for block in line_blocks(stream.source):
        lines = pl.Series([block]).str.split("\n")[0][:-1]
        for frame in _frames(lines, lines_before, stream):
            given = {key_of(title): title for title in frame.columns}
            seen |= given
            check_width(len(seen), stream.name)
            absent = [
                pl.lit(None, pl.Boolean).alias(title) for key, title in seen.items() if key not in given
            ]
            yield frame.with_columns(absent)
        lines_before += len(lines)


def _frames(lines: pl.Series, lines_before: int, stream: Stream) -> Iterator[pl.DataFrame]:
    too_deep = nested_too_deeply(lines)
    starts = range(0, len(lines), _LINES_A_PIECE)
    frame = None if too_deep.any() else _parse([lines[n : n + _LINES_A_PIECE] for n in starts], stream)
    if frame is not None:
        yield frame
        return
    for start in starts:
        piece = slice(start, start + _LINES_A_PIECE)
        frame = None if len(starts) == 1 or too_deep[piece].any() else _parse([lines[piece]], stream)
        if frame is None:
            yield from _parse_slowly(lines[piece], too_deep[piece], lines_before + start, stream)
        else:
            yield frame


def _parse(pieces: list[pl.Series], stream: Stream) -> pl.DataFrame | None:
    """One frame of all the pieces, if Polars reads each line, and in bounded memory."""
    texts = [piece.str.join("\n").cast(pl.Binary).item() for piece in pieces]
    lines = sum(map(len, pieces))
    paths: set[tuple[str, ...]] = set()
    schemas: list[pl.Schema] = []
    try:
        # Where every line brings many new keys, a few lines show it sooner than a piece.
        check_width(
            len(pl.scan_ndjson(texts[0], infer_schema_length=_FIRST_LINES).collect_schema()), stream.name
        )
        for text in texts:
            schema = pl.scan_ndjson(text, infer_schema_length=None).collect_schema()
            if schema in schemas:
                continue
            schemas.append(schema)
            found = _paths(schema)
            if found is None:
                return None
            paths |= found
            check_width(len(paths), stream.name)
            if not paths or lines * len(paths) > _CELLS_A_CHUNK:
                return None
        # One column under two spellings is put together by the slow parser.
        if len({key_of(".".join(path)) for path in paths}) < len(paths):
            return None
        known = schema if len(schemas) == 1 else None
        frame = flattened(pl.read_ndjson(b"\n".join(texts), schema=known, infer_schema_length=None))
    except pl.exceptions.PolarsError:
        return None
    rows = frame.filter(pl.any_horizontal(pl.all().is_not_null()))
    stream.leave_out(EMPTY_ROWS, frame.height - rows.height)
    return rows


def _paths(fields: Mapping[str, object]) -> set[tuple[str, ...]] | None:
    """The way to each column. None if a list holds more than plain values, which Polars pads to one size."""
    paths: set[tuple[str, ...]] = set()
    for name, dtype in fields.items():
        if isinstance(dtype, pl.Struct):
            inner = _paths(dtype.to_schema())
            if inner is None:
                return None
            paths |= {(name, *path) for path in inner}
        elif isinstance(dtype, pl.List) and dtype.inner.is_nested():
            return None
        else:
            paths.add((name,))
    return paths


def _parse_slowly(
    lines: pl.Series, too_deep: pl.Series, lines_before: int, stream: Stream
) -> Iterator[pl.DataFrame]:
    """Python's parser takes the NaN and Infinity that its own writer leaves, and can name a bad line."""
    rows = []
    titles: dict[str, str] = {}
    for line, (text, is_too_deep) in enumerate(zip(lines, too_deep, strict=True), lines_before + 1):
        if not text.strip():
            continue
        row = None if is_too_deep else _row(text)
        if is_too_deep:
            stream.bad_line(line, f"it is nested over {DEEPEST_JSON} deep")
        elif row is None:
            stream.bad_line(line, "it is not one JSON object, as each line of JSON lines must be")
        elif all(cell is None for cell in row.values()):
            stream.leave_out(EMPTY_ROWS, 1)
        else:
            check_width(len(row), stream.name)
            keyed = unique_titles(row)
            rows.append(dict(zip(keyed, row.values(), strict=True)))
            titles |= keyed
            check_width(len(titles), stream.name)
    if rows:
        yield pl.DataFrame(
            [pl.Series(title, [row.get(key) for row in rows], pl.String) for key, title in titles.items()]
        )


def _row(text: str) -> _Cells | None:
    try:
        record = json.loads(text)
    except (ValueError, RecursionError):
        return None
    return _as_text(record) if isinstance(record, dict) else None


def _as_text(record: dict[str, object], prefix: str = "") -> _Cells:
    cells: _Cells = {}
    for key, value in record.items():
        name = prefix + _encodable(key)
        if isinstance(value, dict):
            cells |= _as_text(value, f"{name}.")
        elif isinstance(value, list):
            cells[name] = _encodable(",".join(map(str, value)))
        else:
            cells[name] = None if value is None else _encodable(str(value))
    return cells


def _encodable(text: str) -> str:
    """JSON can spell half of a surrogate pair, which UTF-8 cannot."""
    return text if text.isascii() else text.encode(errors="backslashreplace").decode()
