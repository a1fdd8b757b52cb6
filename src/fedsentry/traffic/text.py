"""A stream of bytes as blocks of whole lines."""

import codecs
import io
import re
from collections.abc import Iterator

import numpy as np

from fedsentry.errors import FedsentryError
from fedsentry.flows import Blocks

MAX_LINE = 1 << 20
# Each line takes some memory, however short it is.
MOST_LINES_A_BLOCK = 1 << 18
# Stands in for a line that cannot be given whole, and is a bad line in any format.
_BROKEN_LINE = "\0\n"


def line_blocks(source: Blocks, quoted: bool = False) -> Iterator[str]:
    """Every line ends in \\n.

    With `quoted`, a block does not end inside double quotes while more is to come.
    """
    # A byte that is not UTF-8 stays visible as \\xNN, so two different labels never become one.
    decoder = io.IncrementalNewlineDecoder(
        codecs.getincrementaldecoder("utf-8-sig")("backslashreplace"), True
    )
    rest = ""
    in_long_line = started = False
    for chunk, has_more in _chunks(source):
        text = rest + decoder.decode(chunk)
        if in_long_line:
            _, line_end, text = text.partition("\n")
            in_long_line = not line_end
        while (start := _long_line_in(text)) is not None:
            if source.strict or not (started or start):
                raise FedsentryError(
                    f"{source.name} has a line of over {MAX_LINE:,} characters. Is it a table?"
                )
            _, line_end, after = text[start:].partition("\n")
            text = text[:start] + _BROKEN_LINE + after
            in_long_line = not line_end
        end = text.rfind("\n") + 1
        ends_in_quotes = quoted and '"' in text and text.count('"', 0, end) % 2
        if ends_in_quotes and (has_more or source.ready(0.1) is not False):
            end = _before_open_quote(text, end)
        rest = text[end:]
        if end:
            started = True
            yield _without_marks(text[:end])
    rest += decoder.decode(b"", final=True)
    if source.name in source.tally.cut_off:
        if source.strict:
            raise FedsentryError(f"Cannot read {source.name}: it is cut off. Check that it is whole.")
        whole, line_end, unfinished = rest.rpartition("\n")
        rest = whole + line_end + (_BROKEN_LINE if unfinished else "")
    if rest:
        yield _without_marks(rest.removesuffix("\n") + "\n")


def count_of(byte: bytes, data: bytes) -> int:
    """As `data.count(byte)`, and several times as fast."""
    return int(np.count_nonzero(np.frombuffer(data, np.uint8) == ord(byte))) if byte in data else 0


def _chunks(source: Blocks) -> Iterator[tuple[bytes, bool]]:
    """The source's blocks, cut up where their lines are very short, and whether more is at hand."""
    while block := source.read():
        lines = max(count_of(b"\n", block), count_of(b"\r", block))
        step = MOST_LINES_A_BLOCK if lines > MOST_LINES_A_BLOCK else len(block)
        for start in range(0, len(block), step):
            yield block[start : start + step], start + step < len(block)


def _without_marks(lines: str) -> str:
    """Files that were joined end to end each bring their byte-order mark."""
    return re.sub("(?m)^\ufeff+", "", lines) if "\ufeff" in lines else lines


def _long_line_in(text: str) -> int | None:
    start = 0
    while len(text) - start > MAX_LINE:
        end = text.rfind("\n", start, start + MAX_LINE + 1)
        if end < 0:
            return start
        start = end + 1
    return None


def _before_open_quote(text: str, end: int) -> int:
    """The last line end outside quotes. If none is near, the quote was a stray one and `end` stands."""
    cut = end
    inside = True
    while inside and cut > max(0, end - MAX_LINE // 2):
        start = text.rfind("\n", 0, cut - 1) + 1
        inside ^= text.count('"', start, cut) % 2 == 1
        cut = start
    return end if inside else cut
