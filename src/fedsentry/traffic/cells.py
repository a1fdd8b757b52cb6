"""A table's cells. Each is a number, a word or missing, whatever else its column holds.

Deciding cell by cell means that no file, chunk or site has to agree with another on a column's type.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
import polars as pl
from numpy.typing import NDArray

from fedsentry.traffic.names import kind_of

Rows = NDArray[np.intp]

MISSING = ("", "-", "--", "?", "na", "n/a", "#n/a", "nan", "null", "none", "(empty)")
_ROWS_A_BLOCK = 1 << 16
_SYNONYMS = {"t": "true", "f": "false"}
# Fixed here rather than looked up, so that every machine reads a file alike.
_SERVICES = {
    **{"ftp-data": 20, "ftp": 21, "ssh": 22, "telnet": 23, "smtp": 25, "domain": 53, "dns": 53, "bootps": 67},
    **{"bootpc": 68, "tftp": 69, "http": 80, "www": 80, "pop3": 110, "sunrpc": 111, "ntp": 123, "imap": 143},
    **{"netbios-ns": 137, "netbios-dgm": 138, "netbios-ssn": 139, "snmp": 161, "bgp": 179, "ldap": 389},
    **{"https": 443, "microsoft-ds": 445, "syslog": 514, "mqtt": 1883, "ssdp": 1900, "hl7": 2575},
    **{"mysql": 3306, "ms-wbt-server": 3389, "sip": 5060, "mdns": 5353, "coap": 5683, "http-alt": 8080},
    **{"secure-mqtt": 8883, "dicom": 11112},
}


@dataclass(frozen=True)
class Cells:
    columns: tuple[str, ...]
    numbers: NDArray[np.float32]  # rows × columns, NaN where a cell holds no number
    words: dict[str, pl.Series]  # the columns that hold any word, null where a cell holds none

    def __len__(self) -> int:
        return len(self.numbers)

    def take(self, rows: Rows) -> "Cells":
        words = {column: series.gather(rows) for column, series in self.words.items()}
        return Cells(self.columns, self.numbers.take(rows, axis=0), words)

    @classmethod
    def of(cls, frame: pl.DataFrame, columns: Sequence[str]) -> Self:
        """Read `columns` of a frame whose names are keys. One that the frame lacks is all missing."""
        given, numbers, words = {series.name: series for series in frame}, {}, {}
        for column in columns:
            if (series := given.get(column)) is None:
                series = pl.repeat(None, frame.height, dtype=pl.Float32, eager=True)
            number, word = _parse(column, series)
            numbers[column] = number
            if word is not None and word.null_count() < len(word):
                words[column] = word
        if not numbers:
            return cls((), np.empty((frame.height, 0), np.float32), {})
        return cls(tuple(columns), pl.DataFrame(numbers).cast(pl.Float32).to_numpy(order="c"), words)

    def hashes(self, columns: Sequence[str]) -> NDArray[np.uint64]:
        """For each row, a hash of its own cells in `columns`."""
        hashes = np.empty(len(self), np.uint64)
        odd = np.random.default_rng(0).integers(2**63, size=len(self.columns), dtype=np.uint64) * 2 + 1
        odd *= np.isin(self.columns, columns)
        for start in range(0, len(self), _ROWS_A_BLOCK):
            bits = self.numbers[start : start + _ROWS_A_BLOCK].view(np.uint32)
            hashes[start : start + _ROWS_A_BLOCK] = np.einsum("ij,j->i", bits, odd)
        for column, words in self.words.items():
            hashes += words.hash().set(words.is_null(), 0).to_numpy() * odd[self.columns.index(column)]
        return hashes

    def words_of(self, column: str) -> pl.Series:
        if column in self.words:
            return self.words[column]
        return pl.repeat(None, len(self), dtype=pl.String, eager=True)

    def numbers_of(self, columns: Sequence[str]) -> NDArray[np.float32]:
        if tuple(columns) == self.columns:
            return self.numbers
        place = {column: n for n, column in enumerate(self.columns)}
        if not place:
            return np.full((len(self), len(columns)), np.nan, np.float32)
        numbers = self.numbers.take([place.get(column, 0) for column in columns], axis=1)
        numbers[:, [column not in place for column in columns]] = np.nan
        return numbers


def as_text(series: pl.Series) -> pl.Series:
    if series.dtype.is_nested():
        return pl.Series(
            series.name, [",".join(map(str, each)) if each else None for each in series.to_list()], pl.String
        )
    return series.cast(pl.String)


def keeps_case(column: str) -> bool:
    """In Zeek's history, letter case tells the two directions apart."""
    return column == "history"


def spellings_of(column: str, word: str) -> list[str]:
    """The word, and the other words that are read as it in this column."""
    others = [] if keeps_case(column) else [short for short, full in _SYNONYMS.items() if full == word]
    if kind_of(column) == "destination port":
        others += [service for service, port in _SERVICES.items() if str(port) == word]
    return [word, *others]


def _parse(column: str, series: pl.Series) -> tuple[pl.Series, pl.Series | None]:
    is_port = kind_of(column) == "destination port"
    if isinstance(series.dtype, pl.Duration):
        series = series.dt.total_microseconds() / 1e6
    if series.dtype.is_numeric():
        numbers, words = series, None
    else:
        numbers, words = _parse_text(column, as_text(series), is_port)
    if is_port:
        # A port is a name as much as a number: 1883 has nothing to do with 1884.
        named = numbers.cast(pl.Int64, strict=False).cast(pl.String)
        words = named if words is None else words.fill_null(named)
    return numbers, words


def _parse_text(column: str, text: pl.Series, is_port: bool) -> tuple[pl.Series, pl.Series | None]:
    numbers = text.cast(pl.Float64, strict=False)
    odd = text.filter(numbers.is_null()).drop_nulls().unique()
    if odd.is_empty():
        return numbers, None
    clean = pl.col("odd").str.normalize("NFKC").str.strip_chars()
    lower = clean.str.to_lowercase()
    number = pl.coalesce(
        clean.cast(pl.Float64, strict=False),
        lower.str.extract(r"^0x([0-9a-f]{1,15})$").str.to_integer(base=16),
        lower.replace_strict(_SERVICES, default=None) if is_port else pl.lit(None),
    )
    word = clean if keeps_case(column) else lower.replace(_SYNONYMS)
    found = odd.to_frame("odd").select(
        number=number, word=pl.when(number.is_null() & ~lower.is_in(MISSING)).then(word)
    )
    return (
        numbers.fill_null(text.replace_strict(odd, found["number"], default=None, return_dtype=pl.Float64)),
        text.replace_strict(odd, found["word"], default=None, return_dtype=pl.String),
    )
