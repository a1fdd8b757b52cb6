"""A file as people really save it gives the clean file's table, or a message that names the cause."""

import gzip
import json
import re

import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from samples import assert_same_table, flows, read

from fedsentry import FedsentryError
from fedsentry.flows import blocks

FRAME = flows(300).with_columns(Bytes=pl.col("Bytes") * 7)
CLEAN = FRAME.write_csv()
HEADER, *LINES = CLEAN.splitlines()
EUROPEAN = CLEAN.replace(",", ";").replace(".", ",")


def joined(*lines):
    return "\n".join(lines) + "\n"


def with_thousands(mark):
    return FRAME.with_columns(Bytes=pl.Series([f"{n:,}".replace(",", mark) for n in FRAME["Bytes"]]))


FORMS = {
    "byte-order mark": "\ufeff" + CLEAN,
    "CRLF": CLEAN.replace("\n", "\r\n"),
    "CR": CLEAN.replace("\n", "\r"),
    "no last line end": CLEAN.rstrip(),
    "semicolons": CLEAN.replace(",", ";"),
    "semicolons with decimal commas": EUROPEAN,
    "tabs": CLEAN.replace(",", "\t"),
    "tabs with decimal commas": EUROPEAN.replace(";", "\t"),
    "quoted decimal commas": FRAME.with_columns(
        pl.col("Duration").cast(str).str.replace(".", ",", literal=True)
    ).write_csv(),
    "thousands commas": with_thousands(",").write_csv(),
    "thousands points": with_thousands(".").write_csv(separator=";", decimal_comma=True),
    "upper-case header": joined(HEADER.upper(), *LINES),
    "upper-case labels": joined(HEADER, *(line.upper() if n % 3 else line for n, line in enumerate(LINES))),
    "spaces round names": joined(HEADER.replace(",", " , "), *LINES),
    "spaces after commas": CLEAN.replace(",", ", "),
    "blank rows": joined("", HEADER, *LINES[:9], "", "  ", ",,,,", *LINES[9:], "", ",,,,"),
    "a row of dashes for units": joined(HEADER, "-,-,--,,", *LINES),
    "a totals row": joined(HEADER, *LINES, "Total,1,2,,"),
    "a title": joined("Ward 7, March export", "", HEADER, *LINES),
    "a padded title": joined("Ward 7,,,,", ",,,,", HEADER, *LINES),
    "a title above decimal commas": "Station 7\n" + EUROPEAN,
    "Excel's separator line": "sep=;\n" + EUROPEAN,
    "a repeated header": joined(HEADER, *LINES[:200], "\ufeff" + HEADER, *LINES[200:]),
    "columns reversed": FRAME.select(FRAME.columns[::-1]).write_csv(),
    "all quoted": FRAME.write_csv(quote_style="always"),
    "trailing separators": joined(HEADER, *(line + "," for line in LINES)),
    "an empty last column": CLEAN.replace("\n", ",\n"),
    "pandas' row numbers": joined("," + HEADER, *(f"{n},{line}" for n, line in enumerate(LINES))),
    "JSON lines": FRAME.write_ndjson(),
    "JSON lines from Windows": "\ufeff" + FRAME.write_ndjson().replace("\n", "\r\n\r\n"),
}


@pytest.fixture
def clean(tmp_path):
    (tmp_path / "clean.csv").write_text(CLEAN)
    return read(tmp_path / "clean.csv")


def test_the_clean_file_holds_the_values_that_were_written(clean):
    assert clean.cells.columns == ("bytes", "duration", "packets", "proto")
    np.testing.assert_array_equal(
        clean.cells.numbers[:, :3], FRAME["Bytes", "Duration", "Packets"].to_numpy().astype("f4")
    )
    assert clean.cells.words["proto"].to_list() == FRAME["Proto"].to_list()
    assert [clean.labels.names[n] for n in clean.labels.index] == FRAME["Label"].to_list()


@pytest.mark.parametrize("block", [blocks.BLOCK_BYTES, 1500])
@pytest.mark.parametrize("form", FORMS)
def test_each_form_gives_the_clean_table(form, block, clean, tmp_path, monkeypatch):
    monkeypatch.setattr(blocks, "BLOCK_BYTES", block)
    (tmp_path / "form.csv").write_bytes(FORMS[form].encode())
    assert_same_table(read(tmp_path / "form.csv"), clean)


def test_gzip_parquet_and_frames_give_the_clean_table(clean, tmp_path):
    pandas = pytest.importorskip("pandas")
    (tmp_path / "a.CSV.GZ").write_bytes(gzip.compress(EUROPEAN.encode()))
    FRAME.write_parquet(tmp_path / "b [1].parquet")
    for data in (
        tmp_path / "a.CSV.GZ",
        tmp_path / "b [1].parquet",
        FRAME,
        pandas.read_csv(tmp_path / "clean.csv"),
    ):
        assert_same_table(read(data), clean)


@given(
    numbers=st.lists(st.floats(width=32, allow_nan=False) | st.none(), min_size=3, max_size=30),
    word=st.text('ab ,;"\n', min_size=1).map(lambda each: f"w{each}w"),
    separator=st.sampled_from(",;\t|"),
    block=st.sampled_from([200, 1 << 20]),
)
def test_any_cells_come_back_as_written(tmp_path_factory, numbers, word, separator, block):
    frame = pl.DataFrame({"x": pl.Series(numbers, dtype=pl.Float64)}).with_columns(
        y=0.5, note=pl.lit(word), label=pl.lit("a")
    )
    path = tmp_path_factory.mktemp("any") / "table.csv"
    frame.write_csv(path, separator=separator)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(blocks, "BLOCK_BYTES", block + 8 * len(word))
        cells = read(path).cells
    np.testing.assert_array_equal(cells.numbers_of(["x"])[:, 0], np.array(numbers, np.float32))
    assert set(cells.words["note"]) == {word}


def test_a_column_may_turn_fractional_after_many_whole_numbers(tmp_path):
    (tmp_path / "t.csv").write_text(
        "x,label\n" + "1,a\n" * 100_000 + "2.5,b\nInfinity,b\n2e38,b\n-,b\n0x10,b\n"
    )
    np.testing.assert_array_equal(
        read(tmp_path / "t.csv").cells.numbers[-5:, 0], np.float32([2.5, np.inf, 2e38, np.nan, 16])
    )


def test_ports_read_alike_as_numbers_hex_and_service_names(tmp_path):
    (tmp_path / "t.csv").write_text("Dport,label\n80,a\n0x0050,a\nhttp,b\n80.0,b\n")
    cells = read(tmp_path / "t.csv").cells
    assert cells.numbers[:, 0].tolist() == [80] * 4
    assert cells.words["dport"].to_list() == ["80"] * 4


def test_a_duplicate_column_name_keeps_both_columns(tmp_path):
    (tmp_path / "t.csv").write_text("size, Size,label\n1,2,a\n3,4,b\n")
    assert read(tmp_path / "t.csv").cells.numbers.tolist() == [[1, 2], [3, 4]]


def test_text_among_numbers_is_reported(tmp_path):
    (tmp_path / "t.csv").write_text("x,y,label\n1,1,a\n2,1,a\n#DIV/0!,1,b\n")
    assert "'#div/0!'" in read(tmp_path / "t.csv").notes[0]


def test_json_lines_may_nest_omit_keys_and_hold_infinity(tmp_path):
    rows = [{"a": {"b": 1}, "c": float("inf"), "label": "x"}, {"a": {"b": 2}, "label": "y"}]
    (tmp_path / "t.jsonl").write_text(joined(*map(json.dumps, rows)))
    cells = read(tmp_path / "t.jsonl").cells
    assert cells.columns == ("a_b", "c")
    np.testing.assert_array_equal(cells.numbers, [[1, np.inf], [2, np.nan]])


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "is empty"),
        (b"\n\n", "is empty"),
        (HEADER.encode(), "has no rows"),
        (joined(*LINES).encode(), "has no header"),
        (CLEAN.encode("utf-16"), "not UTF-8"),
        (gzip.compress(CLEAN.encode())[:-40], "Cannot read"),
        (b"PAR1 cut off", "Cannot read"),
        (joined(HEADER, *LINES[:150], "1,2", *LINES[150:]).encode(), "line 152: it has 2 fields"),
        (joined(HEADER, *LINES, LINES[0] + ",9").encode(), "line 302: it has 6 fields"),
        (joined(HEADER, "s,count,B,,", *LINES).encode(), "two header rows"),
        (joined(HEADER, *LINES, "1,2,3,tcp,").encode(), "row 301 has no label"),
        (b"size;label\n1.234;a\n17;b\n", "1.234 may have a decimal mark or a thousands separator"),
        (b'{"a": 1, "label": "x"}\n{"a": 2, "lab\n', "line 2"),
        (b"x" * 2_000_000, "has a line of over"),
        (joined(",".join(f"c{n}" for n in range(5001)), "1," * 5000 + "1").encode(), "the limit is 5,000"),
        (joined("x,label", *(f"1,c{n}" for n in range(300))).encode(), "the limit is 256"),
    ],
    ids=lambda each: each if isinstance(each, str) else "",
)
def test_a_file_that_cannot_be_read_is_refused_with_the_cause(content, cause, tmp_path):
    (tmp_path / "t.csv").write_bytes(content)
    with pytest.raises(FedsentryError, match=re.escape(cause)):
        read(tmp_path / "t.csv")
