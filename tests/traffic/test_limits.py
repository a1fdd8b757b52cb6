"""Past a limit, input is refused early. Below it, chunks stay small."""

import gzip
import io
import json
import lzma
import re
import struct
import subprocess
import sys
import zipfile

import numpy as np
import polars as pl
import pytest
from samples import flows, read

from fedsentry import FedsentryError
from fedsentry.traffic import archives, expansion, rows, text
from fedsentry.traffic.formats import read_file, read_stream
from fedsentry.traffic.stream import Reading
from fedsentry.traffic.unpacking import zstd

HEADER = b"x,label\n"
ROWS = b"1,a\n2,b\n" * 50_000
ROW = '{"x": 1, "label": "a"}\n'


def scanned(content, strict=False):
    """The heights of the chunks, and the tally."""
    reading = Reading(strict=strict)
    return [len(chunk) for chunk in read_stream(io.BytesIO(content), "t", reading)], reading.tally


def zipped(*contents):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w", zipfile.ZIP_DEFLATED) as archive:
        for n, content in enumerate(contents):
            archive.writestr(f"{n}.csv", content)
    return buffer.getvalue()


def parquet(frame):
    buffer = io.BytesIO()
    frame.write_parquet(buffer)
    return buffer.getvalue()


def keys(count, lines):
    return "".join(f'{{"label": "a", "k{n % count}": 1}}\n' for n in range(lines)).encode()


@pytest.mark.parametrize("nested", ['{"a":' * 900 + "1" + "}" * 900, "[" * 900 + "]" * 900])
def test_a_deeply_nested_line_is_one_bad_line(nested):
    content = f'{ROW * 3}{{"x": {nested}}}\n{ROW * 3}'.encode()
    heights, tally = scanned(content)
    assert (sum(heights), tally.bad_lines) == (6, 1)
    with pytest.raises(FedsentryError, match="line 4: it is nested over 32 deep"):
        scanned(content, strict=True)


TOO_WIDE = {
    "a key a line": lambda: gzip.compress(keys(40_000, 40_000)),
    "nested keys": lambda: json.dumps({a: dict.fromkeys(range(80), 1) for a in range(80)}).encode(),
    "keys beside NaN": lambda: json.dumps(dict.fromkeys(range(5001), np.nan)).encode(),
    "CSV": lambda: ",".join(f"c{n}" for n in range(100_000)).encode() + b"\n" + b"1," * 99_999 + b"1\n",
    "Parquet": lambda: parquet(pl.from_numpy(np.zeros((1, 5001)))),
    "idx": lambda: struct.pack(">4I", 0x803, 1, 60_000, 60_000),
}


@pytest.mark.parametrize("form", TOO_WIDE)
def test_too_many_columns_are_refused(form):
    with pytest.raises(FedsentryError, match=r"^t has [\d,]+ columns or more, and the limit is 5,000"):
        scanned(TOO_WIDE[form]())


@pytest.mark.parametrize(
    ("sizes", "rest", "cause"),
    [
        ((4_000_000_000, 1, 1), b"", "the limit is 10,000,000"),
        ((9, 0, 1), b"", "of no size"),
        ((2, 1, 1), b"\1", "cut off"),
        ((1, 1, 1), b"\1\1", "goes on after"),
    ],
)
def test_images_that_are_not_as_their_header_says_are_refused(sizes, rest, cause):
    with pytest.raises(FedsentryError, match=cause):
        scanned(struct.pack(">4I", 0x803, *sizes) + rest)


BOMBS = {
    "gzip": lambda: gzip.compress(HEADER + ROWS),
    "zstd": lambda: zstd.compress(HEADER + ROWS),
    "xz": lambda: lzma.compress(HEADER + ROWS, preset=0),
    "zip": lambda: zipped(HEADER + ROWS),
    "many small files": lambda: zipped(*[HEADER + ROWS[:40_000]] * 10),
    "blank lines": lambda: gzip.compress(HEADER + ROWS[:8] + b"\n" * 200_000),
    "Parquet": lambda: parquet(pl.DataFrame({"x": [1] * 100_000, "label": "a"})),
    "idx": lambda: gzip.compress(struct.pack(">4I", 0x803, 1000, 28, 28) + bytes(784_000)),
    "sparse JSON lines": lambda: keys(1600, 1600),
}


@pytest.mark.parametrize("bomb", BOMBS)
def test_input_that_expands_too_far_is_refused_where_rows_are_kept(bomb, tmp_path, monkeypatch):
    monkeypatch.setattr(expansion, "FREE_BYTES", 2 << 20)
    (tmp_path / "t").write_bytes(BOMBS[bomb]())
    with pytest.raises(FedsentryError, match="over 2 MB and over 150 times its size"):
        read(tmp_path / "t")
    if bomb != "many small files":
        assert sum(map(len, read_file(tmp_path / "t", Reading(strict=False)))) >= 2


def test_large_ordinary_input_and_small_repetitive_input_are_read(monkeypatch):
    assert sum(scanned(gzip.compress(HEADER + ROWS), strict=True)[0]) == 100_000
    monkeypatch.setattr(expansion, "FREE_BYTES", 1 << 18)
    frame = flows(20_000)
    for content in (lzma.compress(frame.write_csv().encode()), zipped(frame.write_csv()), parquet(frame)):
        assert sum(scanned(content, strict=True)[0]) == 20_000


def test_real_floods_stay_below_the_limit_however_they_are_packed(data, monkeypatch):
    monkeypatch.setattr(expansion, "FREE_BYTES", 1 << 18)
    for path in (data / "zeek/iot23-conn.log.labeled.gz", *data.glob("ciciomt2024/official/test/*DDoS-P*")):
        packed = lzma.compress(gzip.decompress(path.read_bytes()), preset=1)
        assert scanned(packed, strict=True)[0]


def test_a_copy_on_disk_is_bounded_even_where_rows_are_not_kept(monkeypatch):
    monkeypatch.setattr(expansion, "FREE_BYTES", 1 << 20)
    with pytest.raises(FedsentryError, match="150 times its size"):
        scanned(gzip.compress(b"PAR1" + bytes(3 << 20)))


def test_a_huge_window_is_refused():
    xz = lzma.compress(HEADER + ROWS, preset=0)
    with pytest.raises(FedsentryError, match="a window of over 128 MB"):
        scanned(re.sub(rb"(?s)\x21\x01.", b"\x21\x01\x25", xz, count=1))
    with pytest.raises(FedsentryError, match="too much memory"):
        scanned(b"\x28\xb5\x2f\xfd\0" + bytes([21 << 3]) + b"\x08\0\0x")


def test_a_zip_of_too_many_files_is_refused(monkeypatch):
    monkeypatch.setattr(archives, "MOST_FILES", 2)
    with pytest.raises(FedsentryError, match="holds over 2 files"):
        scanned(zipped(b"", b"", b""))


@pytest.mark.parametrize("end", [b"\n", b"\r"])
def test_tiny_lines_come_in_chunks_of_bounded_height(end):
    heights, _ = scanned(gzip.compress((HEADER + ROWS * 4).replace(b"\n", end), 1))
    assert sum(heights) == 400_000
    assert max(heights) <= text.MOST_LINES_A_BLOCK


def test_a_line_that_is_too_long_is_one_bad_line_wherever_it_lies():
    for length in (text.MAX_LINE + 1, 20 * text.MAX_LINE):
        content = gzip.compress(HEADER + ROWS + b"1," + b"a" * length + b"\n2,b\n", 1)
        heights, tally = scanned(content)
        assert (sum(heights), tally.bad_lines) == (100_001, 1)
        with pytest.raises(FedsentryError, match="a line of over"):
            scanned(content, strict=True)


def test_a_stray_quote_costs_no_row_far_below_it():
    between = b"1,a\n" * rows.MOST_LINES_A_ROW
    heights, tally = scanned(HEADER + ROWS[:800] + b'1,"a\n' + between + b'2,b"\n')
    assert (sum(heights), tally.bad_lines) == (200 + rows.MOST_LINES_A_ROW + 1, 1)


# The peak that getrusage reports would include this process's.
MEASURED = """
import sys, fedsentry
try:
    fedsentry.inspect(sys.argv[1])
except fedsentry.FedsentryError as error:
    print(error, open("/proc/self/status").read())
"""


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
@pytest.mark.parametrize("form", ["endless rows", "a key a line", "CSV"])
def test_a_refusal_takes_under_a_gigabyte(form, tmp_path):
    header, _, lines = flows(2).write_csv().encode().partition(b"\n")
    part = gzip.compress(lines * 100_000)
    endless = gzip.compress(header + b"\n") + part * (21_000_000 // len(part))
    (tmp_path / "t").write_bytes(TOO_WIDE[form]() if form in TOO_WIDE else endless)
    said = subprocess.check_output([sys.executable, "-c", MEASURED, tmp_path / "t"], text=True, timeout=100)
    assert "the limit" in said
    assert int(re.search(r"VmHWM:\s*(\d+)", said)[1]) < 1_000_000
