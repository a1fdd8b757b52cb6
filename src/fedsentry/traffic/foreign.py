"""Formats that are not read. Each is refused by its name, so that none is mistaken for a table."""

import re
from typing import NamedTuple

from fedsentry.errors import FedsentryError


class Foreign(NamedTuple):
    """A format that is not read."""

    name: str
    remedy: str

    def refusal(self, file: str) -> FedsentryError:
        """The error for a `file` in this format."""
        return FedsentryError(f"{file} is {self.name}. {self.remedy}")


_UNPACK = "Unpack it first."
_CONVERT = "Save it as CSV or Parquet."
_TO_PCAP = "Convert it with `editcap -F pcapng`."
_TO_LINES = "Write one object a line, as `jq -c` does"
_FETCH = "Download the data itself."

WORKBOOK = Foreign("a workbook or another office document (xlsx, xls, ods)", "Open it, and save it as CSV.")
JSON_ARRAY = Foreign("a JSON array, not JSON lines", f"{_TO_LINES} with '.[]'.")
JSON_DOCUMENT = Foreign("a JSON document of several lines, not JSON lines", f"{_TO_LINES}.")

_TEXT_START = rb"(\xef\xbb\xbf)?\s*"
_BY_START = {
    rb"7z\xbc\xaf\x27\x1c": Foreign("a 7z archive", _UNPACK),
    rb"Rar!\x1a\x07": Foreign("a RAR archive", _UNPACK),
    rb".{257}ustar *\0": Foreign("a tar archive", _UNPACK),
    rb"\x04\x22\x4d\x18|\x02\x21\x4c\x18": Foreign("compressed with LZ4", _UNPACK),
    rb"\xff\x06\0\0sNaPpY": Foreign("compressed with Snappy", _UNPACK),
    rb"\x1f\x9d|\x5d\0\0|LZIP\x01": Foreign("compressed with compress, lzma or lzip", _UNPACK),
    rb"\xd0\xcf\x11\xe0": WORKBOOK,
    rb"\x89HDF\r\n": Foreign("an HDF5 file", _CONVERT),
    rb"ARROW1\0|FEA1\0|\xff\xff\xff\xff": Foreign("an Arrow or Feather file", _CONVERT),
    rb"Obj\x01": Foreign("an Avro file", _CONVERT),
    rb"SQLite format 3\0": Foreign("an SQLite database", _CONVERT),
    rb"\x93NUMPY": Foreign("a NumPy array", _CONVERT),
    rb"\x80[\x02-\x05]": Foreign("a Python pickle", _CONVERT),
    rb"MATLAB \d": Foreign("a MATLAB file", _CONVERT),
    rb"%PDF-": Foreign("a PDF document", _CONVERT),
    rb"\x0c\xa5|\xa5\x0c": Foreign("an nfcapd file", "Export it with `nfdump -o csv`."),
    rb"snoop\0|GMBU[\0-\4]": Foreign("a snoop or Network Monitor capture", _TO_PCAP),
    rb"\xff\xfe|\xfe\xff|\0\0\xfe\xff|([ -~]\0){4}|(\0[ -~]){4}": Foreign(
        "UTF-16 or UTF-32, not UTF-8 text", "Save it as CSV UTF-8."
    ),
    _TEXT_START + rb"(%[^\n]*+\s*+)*+(?i:@relation)\s": Foreign("an ARFF file", _CONVERT),
    _TEXT_START + rb"(?i:<!doctype html|<html)": Foreign("a web page (HTML)", _FETCH),
    _TEXT_START + rb"<\?xml": Foreign("an XML document", _CONVERT),
    _TEXT_START + rb"\[\s*([{\[\]]|\Z)": JSON_ARRAY,
    _TEXT_START + rb"\{[ \r]*\n\s*\"": JSON_DOCUMENT,
    rb"version https://git-lfs": Foreign("a Git LFS pointer", "Fetch the data with `git lfs pull`."),
}
_BINARY = Foreign("not UTF-8 text, nor a binary format that is read", _CONVERT)
_CONTROLS = re.compile(rb"[\x01-\x08\x0e-\x1a]")


def foreign_format(head: bytes) -> Foreign | None:
    """The format that starts with these bytes, if it is one that is not read."""
    for start, foreign in _BY_START.items():
        if re.match(start, head, re.DOTALL):
            return foreign
    # A twelfth of random bytes are control characters. A table's cells may hold a few.
    sample = head[:4096]
    return _BINARY if 20 * len(_CONTROLS.findall(sample)) > max(len(sample), 100) else None
