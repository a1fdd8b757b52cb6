"""A stream of bytes as blocks of whole lines."""

import codecs
import io
from collections.abc import Iterator

from fedsentry.errors import FedsentryError
from fedsentry.flows import Blocks

MAX_LINE = 1 << 20


def line_blocks(source: Blocks, quoted: bool = False) -> Iterator[str]:
    """Every line ends in \\n.

    With `quoted`, a block does not end inside double quotes while more is to come.
    """
    # A byte that is not UTF-8 stays visible as \\xNN, so two different labels never become one.
    decoder = io.IncrementalNewlineDecoder(
        codecs.getincrementaldecoder("utf-8-sig")("backslashreplace"), True
    )
    rest, too_long, started = "", False, False
    while chunk := source.read():
        text = rest + decoder.decode(chunk)
        if too_long:
            _, ended, text = text.partition("\n")
            # A NUL stands in for the line, and is a bad line in any format.
            text, too_long = "\0\n" * len(ended) + text, not ended
        end = text.rfind("\n") + 1
        if quoted and '"' in text and text.count('"', 0, end) % 2 and source.ready(0.1) is not False:
            end = _before_open_quote(text, end)
        block, rest = text[:end], text[end:]
        if len(rest) > MAX_LINE:
            if source.strict or not (started or block):
                raise FedsentryError(
                    f"{source.name} has a line of over {MAX_LINE:,} characters. Is it a table?"
                )
            rest, too_long = "", True
        if block:
            started = True
            yield block
    if source.strict and source.name in source.tally.cut_off:
        raise FedsentryError(f"Cannot read {source.name}: it is cut off. Check that it is whole.")
    if rest := "\0" if too_long else rest + decoder.decode(b"", final=True):
        yield rest.removesuffix("\n") + "\n"


def _before_open_quote(text: str, end: int) -> int:
    """The last line end outside quotes. If none is near, the quote was a stray one and `end` stands."""
    cut, inside = end, True
    while inside and cut > max(0, end - MAX_LINE // 2):
        start = text.rfind("\n", 0, cut - 1) + 1
        inside ^= text.count('"', start, cut) % 2 == 1
        cut = start
    return end if inside else cut
