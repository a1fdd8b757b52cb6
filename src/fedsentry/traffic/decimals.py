"""Decimal commas and thousands separators in a delimited file."""

import polars as pl

from fedsentry.errors import FedsentryError

_SPACE = " \u00a0\u202f'"
_WITH_POINT = rf"^[-+]?[1-9]\d{{0,2}}([,{_SPACE}]\d{{3}})+(\.\d+)?$"
_WITH_COMMA = rf"^[-+]?([1-9]\d{{0,2}}([.{_SPACE}]\d{{3}})+(,\d+)?|\d*,\d+([eE][-+]?\d+)?)$"
_EITHER = r"^[-+]?[1-9]\d{0,2}[.,]\d{3}$"
_POINT = r"^[-+]?\d*\.\d+([eE][-+]?\d+)?$"
_IPV4 = r"^[1-9]\d{0,2}(\.(1\d\d|2[0-4]\d|25[0-5])){3}$"


def decimal_mark(frame: pl.DataFrame, separator: str, name: str) -> str | None:
    """The mark that the cells of a frame of text prove, or None if they hold no fractions."""
    cells = pl.concat([series.unique() for series in frame.head(5000)]).drop_nulls().str.strip_chars()
    unsure = cells.str.contains(_EITHER)
    sure = cells.filter(~unsure & ~cells.str.contains(_IPV4))
    point, comma = sure.str.contains(_POINT) | sure.str.contains(_WITH_POINT), sure.str.contains(_WITH_COMMA)
    points, commas = int((point & ~comma).sum()), int((comma & ~point).sum())
    if points or commas:
        return "," if commas > points else "."
    if not unsure.any():
        return None
    if separator == ",":
        return "."
    example = cells.filter(unsure).sort()[0]
    if separator != ";" and "." in example:
        return "."
    raise FedsentryError(
        f"{name}: {example} may have a decimal mark or a thousands separator, and no other cell tells which. "
        "Save the file with commas between the columns and no thousands separators."
    )


def plain_numbers(frame: pl.DataFrame, mark: str) -> pl.DataFrame:
    """Rewrite the numbers in a frame's text columns with a decimal point and no thousands separator."""
    text = pl.col(pl.String)
    cell = text.str.strip_chars()
    if mark == ",":
        is_number = cell.str.contains(_WITH_COMMA) & ~cell.str.contains(_IPV4)
        plain = cell.str.replace_all(f"[.{_SPACE}]", "").str.replace(",", ".", literal=True)
    else:
        is_number, plain = cell.str.contains(_WITH_POINT), cell.str.replace_all(f"[,{_SPACE}]", "")
    return frame.with_columns(pl.when(is_number).then(plain).otherwise(text).name.keep())
