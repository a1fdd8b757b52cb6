"""A stream of bytes as blocks of whole lines."""

import codecs
import io
from collections.abc import Callable, Iterator

from fedsentry.errors import FedsentryError

BLOCK_BYTES = 1 << 23
MAX_LINE = 1 << 20


def line_blocks(read: Callable[[int], bytes], name: str, quoted: bool = False) -> Iterator[str]:
    """Every line ends in \\n. With `quoted`, a block does not end inside double quotes."""
    # A byte that is not UTF-8 stays visible as \\xNN, so two different labels never become one.
    decoder = io.IncrementalNewlineDecoder(
        codecs.getincrementaldecoder("utf-8-sig")("backslashreplace"), True
    )
    rest = ""
    while chunk := read(BLOCK_BYTES):
        text = rest + decoder.decode(chunk)
        end = text.rfind("\n") + 1
        if quoted and '"' in text and text.count('"', 0, end) % 2:
            end = _before_open_quote(text, end)
        block, rest = text[:end], text[end:]
        if len(rest) > MAX_LINE:
            raise FedsentryError(f"{name} has a line of over {MAX_LINE:,} characters. Is it a table?")
        if block:
            yield block
    if rest := rest + decoder.decode(b"", final=True):
        yield rest.removesuffix("\n") + "\n"


def _before_open_quote(text: str, end: int) -> int:
    """The last line end outside quotes. If none is near, the quote was a stray one and `end` stands."""
    cut, inside = end, True
    while inside and cut > max(0, end - MAX_LINE // 2):
        start = text.rfind("\n", 0, cut - 1) + 1
        inside ^= text.count('"', start, cut) % 2 == 1
        cut = start
    return end if inside else cut
