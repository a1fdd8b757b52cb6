"""CSV in which text stays text when a spreadsheet opens it."""

import polars as pl


def to_csv(frame: pl.DataFrame, header: bool = True) -> bytes:
    """A cell that would be run as a formula gains a leading apostrophe. Numbers and a lone dash do not."""
    text = pl.col(pl.String)
    is_formula = text.str.contains(r"^([=@\t\r]|[-+].)") & ~text.str.contains(r"^[-+][\d.]+$")
    safe = frame.with_columns(pl.when(is_formula).then("'" + text).otherwise(text).name.keep())
    return safe.write_csv(include_header=header).encode()
