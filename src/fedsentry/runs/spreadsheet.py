"""CSV in which text stays text when a spreadsheet opens it, or a terminal shows it."""

import polars as pl

# Control characters but the tab and the line feed, and those that turn the direction of text.
_CONTROLS = [*range(9), *range(11, 32), *range(0x7F, 0xA0), *range(0x202A, 0x202F), *range(0x2066, 0x206A)]
_SPELT_OUT = {chr(code): chr(code).encode("unicode_escape").decode() for code in _CONTROLS}


def to_csv(frame: pl.DataFrame, header: bool = True) -> bytes:
    """A cell that would be run as a formula gains a leading apostrophe. Numbers and a lone dash do not.

    Control characters are spelt out, as in \\x1b.
    """
    text = pl.col(pl.String)
    is_formula = text.str.contains(r"^([=@\t\r]|[-+].)") & ~text.str.contains(r"^[-+][\d.]+$")
    safe = frame.with_columns(pl.when(is_formula).then("'" + text).otherwise(text).name.keep())
    lines = pl.Series([safe.write_csv(include_header=header)])
    content: bytes = lines.str.replace_many(_SPELT_OUT).cast(pl.Binary).item()
    return content
