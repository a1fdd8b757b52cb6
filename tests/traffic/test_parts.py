"""Each row is read by its own header, and each line that is no row is counted."""

import csv
import gzip
import io
import json

import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from samples import assert_same_table, flows, read

from fedsentry import FedsentryError
from fedsentry.flows import blocks, follow
from fedsentry.traffic import delimited, footer
from fedsentry.traffic.cells import Cells
from fedsentry.traffic.formats import read_stream
from fedsentry.traffic.part import keyed
from fedsentry.traffic.stream import EMPTY_ROWS, Reading

FRAME = flows(60)
CLEAN = FRAME.write_csv()
REVERSED = FRAME.select(FRAME.columns[::-1])
SUMS = ",".join(f"{total:.2f}" for total in FRAME["Duration", "Packets", "Bytes"].sum().row(0))
NFDUMP = "Summary\nflows,bytes,packets,avg_bps,avg_pps,avg_bpp\n150,9000,700,1,1,1\n"
ZEEK = "#fields\tts\tid.orig_h\tid.orig_p\tid.resp_h\tid.resp_p\tproto\tconn_state\n"
CONNECTION = "1\t10.0.0.1\t9\t10.0.0.2\t53\tudp\tSF\n"


def scanned(text, **options):
    """The chunks, and the tally."""
    reading = Reading(**{"strict": False} | options)
    return list(read_stream(io.BytesIO(text.encode()), "t", reading)), reading.tally


def packets_in(chunks):
    return [n for chunk in chunks for n in Cells.of(keyed(chunk), ["packets"]).numbers[:, 0].tolist()]


@pytest.fixture(params=[blocks.BLOCK_BYTES, 170])
def any_block(request, monkeypatch):
    monkeypatch.setattr(blocks, "BLOCK_BYTES", request.param)


SECOND_PARTS = {
    "another order": REVERSED.write_csv(),
    "semicolons and decimal commas": REVERSED.write_csv(separator=";", decimal_comma=True),
    "tabs": FRAME.write_csv(separator="\t"),
    "a mark, quotes and capitals": "\ufeff" + REVERSED.rename(str.upper).write_csv(quote_style="always"),
    "a footer before it": NFDUMP + REVERSED.write_csv(),
}


@pytest.mark.parametrize("form", SECOND_PARTS)
def test_files_joined_end_to_end_are_each_read_by_their_own_header(form, any_block, tmp_path):
    (tmp_path / "t.csv").write_text(CLEAN + SECOND_PARTS[form] + CLEAN)
    assert_same_table(read(tmp_path / "t.csv"), read(pl.concat([FRAME] * 3)))


@pytest.mark.parametrize("second", [REVERSED.with_columns(more=1), FRAME.rename(lambda name: f"x{name}")])
def test_a_joined_table_with_other_columns_keeps_them_or_is_refused(second):
    text = CLEAN + second.write_csv()
    assert [chunk.columns for chunk in scanned(text)[0]] == [FRAME.columns, second.columns]
    with pytest.raises(FedsentryError, match="line 62: a table with other columns starts here"):
        scanned(text, strict=True)


def test_a_repeated_header_of_numbers_is_no_row():
    chunks, tally = scanned("0,1,label\n5,6,a\n7,8,b\n" * 2)
    assert pl.concat(chunks)["label"].to_list() == ["a", "b"] * 2
    assert tally.left_out == {delimited.REPEATED_HEADERS: 1}


def test_a_second_header_is_seen_beside_an_empty_column():
    chunks, tally = scanned(",a,b,c\nc,b,a,\n")
    assert (sum(map(len, chunks)), tally.left_out) == (0, {delimited.REPEATED_HEADERS: 1})


def test_blank_lines_and_marks_are_no_rows_in_a_table_of_one_column():
    chunks, tally = scanned("x\n\n1\n \n\ufeff\n2\0\n")
    assert (sum(map(len, chunks)), tally.left_out) == (2, {})


def test_a_bad_line_below_a_second_header_is_named_by_its_place_in_the_file(any_block):
    with pytest.raises(FedsentryError, match="line 187: it has 2 fields"):
        scanned(CLEAN + NFDUMP + CLEAN + REVERSED.write_csv() + "1,2\n" + CLEAN, strict=True)


def test_a_header_may_not_change_without_end(monkeypatch):
    monkeypatch.setattr(delimited, "MOST_HEADER_CHANGES", 2)
    with pytest.raises(FedsentryError, match="changes its header over 2 times"):
        scanned((CLEAN + REVERSED.write_csv()) * 2)


FOOTERS = [
    NFDUMP,
    "Summary: total flows: 60, total bytes: 9000\nTime window: 10:00 - 10:02\nSys: 0.01s\n",
    f"{SUMS},,\n",
    f"{SUMS},,Gesamt\n",
    f"{SUMS},,\n\n(60 rows)\n",
    "Total,700,9000,,\n",
    "Total,700,9000,,\nAverage,12,150,,\n",
    "\nGrand Total,700,9000,-,Total\n",
    "# the end\n",
    "Source: ward 7,,,,\n",
    "\nData of ward 7, March\n",
]


@pytest.mark.parametrize("text", FOOTERS)
def test_a_footer_is_left_out_and_counted(text, any_block):
    chunks, tally = scanned(CLEAN + text, strict=True)
    assert packets_in(chunks) == FRAME["Packets"].to_list()
    assert tally.left_out == {footer.LEFT_OUT: len(text.replace("\n\n", "\n").strip().split("\n"))}


@pytest.mark.parametrize(
    "text",
    [
        "x,y,label\n1,2,a\n3,4,total\n",
        "host,x,label\npump,1,a\ntotal,3,b\n",
        "host,x,y\npump,1,2\ntotal,3,4\n",
        "kind,x,y\nmax,1,2\nmean,1,2\nmean,,4\n",
        "x,y,label\n1,1,a\n1,1,a\n1,1,a\n3,3,b\n",
        "x,y,label\n" + "0,0,a\n" * 20 + "5,7,b\n5,7,c\n",
        "x,y,label\n" + "1,1,a\n" * 20 + "20,20,a\n",
        "x,y,label\n" + "1,0,a\n" * 20 + "20,0,b\n",
        "x,y,label\n" + "1,1,a\n" * 20 + "20,20.1,b\n",
        "x,y,label\n1,2,a\n#DIV/0!,4,b\n",
    ],
)
def test_a_last_row_that_only_resembles_a_total_is_a_row(text):
    chunks, tally = scanned(text, strict=True)
    assert (sum(map(len, chunks)), tally.left_out) == (text.count("\n") - 1, {})


def test_a_remark_with_rows_below_it_and_a_row_cut_short_are_bad_lines(any_block):
    chunks, tally = scanned(CLEAN + "Summary\n" + CLEAN.partition("\n")[2] + "1.5,3")
    assert (sum(map(len, chunks)), tally.bad_lines, tally.left_out) == (120, 2, {})


def test_titles_and_empty_rows_are_counted():
    _, tally = scanned("Ward 7\n\n,,,,\n" + CLEAN + ",,,,\n" + CLEAN.partition("\n")[2])
    assert tally.left_out == {delimited.TITLES: 2, EMPTY_ROWS: 1}


def test_json_lines_keep_their_columns_under_any_spelling_and_from_chunk_to_chunk(monkeypatch):
    monkeypatch.setattr(blocks, "HEAD_BYTES", 40)
    monkeypatch.setattr(blocks, "BLOCK_BYTES", 40)
    chunks, _ = scanned('{"Packets": 1, "b": 1}\n{"packets": 2}\n' + '{"packets": 3}\n' * 9)
    assert packets_in(chunks) == [1, 2] + [3] * 9
    assert {tuple(sorted(keyed(chunk).columns)) for chunk in chunks} == {("b", "packets")}


@pytest.fixture
def followed(followed):
    """A function that writes the file's next version, and returns the chunk that then comes."""
    path, stream = followed
    chunks = filter(len, read_stream(stream, "live", Reading(strict=False)))

    def rotate(content, rename=True):
        if rename and path.stat().st_size:
            path.rename(path.with_name("live.1"))
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return next(chunks)

    return rotate


@pytest.mark.parametrize("rename", [True, False])
def test_a_followed_table_is_read_by_each_files_own_header_and_format(followed, rename):
    rows = REVERSED.write_csv(include_header=False)
    titled = "Ward 7\n" + FRAME.write_csv(separator=";", decimal_comma=True)
    for text in (CLEAN, REVERSED.write_csv(), rows, titled, FRAME.write_ndjson(), CLEAN):
        assert packets_in([followed(text, rename)]) == FRAME["Packets"].to_list()


def test_a_followed_log_keeps_its_context_until_its_format_changes(followed):
    assert followed(ZEEK + CONNECTION)["ctx_orig_flows"].item() == 1
    assert followed(ZEEK + CONNECTION)["ctx_orig_flows"].item() == 2
    assert followed(CONNECTION, rename=False)["ctx_orig_flows"].item() == 3
    record = dict(zip(ZEEK.split()[1:], CONNECTION.split(), strict=True))
    assert followed(json.dumps(record) + "\n")["conn_state"].item() == "SF"
    assert followed(CLEAN).columns == FRAME.columns
    assert followed(ZEEK + CONNECTION)["conn_state"].item() == "SF"


@pytest.mark.parametrize("before", [[], [CLEAN]])
def test_following_a_compressed_file_is_refused(followed, before):
    for text in before:
        followed(text)
    with pytest.raises(FedsentryError, match="Cannot follow live: it is compressed"):
        followed(gzip.compress(CLEAN.encode()))


def test_following_a_folder_is_refused(tmp_path):
    with pytest.raises(FedsentryError, match="it is a folder"):
        follow(tmp_path)


def in_blocks_of(size, text, **options):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(blocks, "BLOCK_BYTES", size)
        patch.setattr(blocks, "HEAD_BYTES", max(size, 60))
        return scanned(text, **options)


@given(
    words=st.lists(st.text('ab ,;"\n', max_size=6).map("w{}w".format), min_size=1, max_size=12),
    separator=st.sampled_from(",;\t|"),
    quoting=st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL, csv.QUOTE_NONNUMERIC]),
    order=st.permutations(range(3)),
)
def test_what_pythons_csv_writes_in_two_parts_comes_back(words, separator, quoting, order):
    table = [["n", "size", "note"], *([n, 2.5, word] for n, word in enumerate(["w"] * 12 + words))]
    text = io.StringIO()
    writer = csv.writer(text, delimiter=separator, quoting=quoting)
    writer.writerows(table + [[row[n] for n in order] for row in table])
    chunks, _ = scanned(text.getvalue(), strict=True)
    found = [[float(n), float(size), note] for chunk in chunks for n, size, note in chunk[table[0]].rows()]
    assert found == table[1:] * 2


@given(
    lines=st.lists(
        st.sampled_from(["1,2,a", "x,y,label", "y,x,label", "Total,3,", "Summary", ",,", "", "\0"])
        | st.text("1a,;# \0", max_size=8),
        max_size=25,
    ),
    block=st.sampled_from([16, 1 << 20]),
)
def test_every_line_of_a_table_is_a_row_or_is_counted(lines, block):
    chunks, tally = in_blocks_of(block, "x,y,label\n" + "1,2,a\n" * 30 + "\n".join(lines))
    counted = sum(map(len, chunks)) + tally.bad_lines + tally.left_out.total()
    assert counted == 30 + sum(bool(line.strip()) for line in lines)


VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text("a\ud800", max_size=2),
    lambda inner: (
        st.lists(inner, max_size=2) | st.dictionaries(st.text("aA.*", max_size=2), inner, max_size=3)
    ),
    max_leaves=5,
)


@given(values=st.lists(VALUES, max_size=8), block=st.sampled_from([16, 1 << 20]))
def test_every_json_line_is_a_row_or_is_counted(values, block):
    chunks, tally = in_blocks_of(block, "".join(json.dumps(each) + "\n" for each in [{"a": 1}, *values]))
    assert tally.bad_lines == sum(not isinstance(value, dict) for value in values)
    assert (
        sum(len(keyed(chunk)) for chunk in chunks) + tally.bad_lines + tally.left_out.total()
        == len(values) + 1
    )
