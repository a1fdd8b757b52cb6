"""A table's first line is a header or a row, and is never lost."""

import numpy as np
import pytest
from samples import read

from fedsentry import FedsentryError
from fedsentry.traffic.formats import read_file
from fedsentry.traffic.stream import Reading

HEADERLESS = {
    "mostly numbers": ["0,5,307,normal", "1,6,585,neptune", "2,7,706,normal"],
    "mostly words": ["0,udp,ftp,normal", "1,tcp,ssh,neptune", "2,icmp,dns,smurf"],
    "only words": ["tcp,ftp,SF,normal", "tcp,ssh,S0,neptune", "udp,dns,SF,normal"],
    "addresses and words": ["10.0.0.1,a,x,normal", "10.0.0.2,b,y,neptune", "10.0.0.3,c,z,smurf"],
    "a first row that counts up": ["0,1,2,normal", "5,6,7,neptune", "8,8,8,normal"],
    "a first row of gaps": [",,,normal", "5,6,7,neptune", "8,8,8,normal"],
    "a word among numbers": ["0,http,tcp,normal", "5,6,tcp,neptune", "8,8,udp,normal"],
    "a first row of odd numbers": ["0x0b,Infinity,3,normal", "5,6,7,neptune", "8,8,8,smurf"],
}


def saved(tmp_path, lines):
    (tmp_path / "t.csv").write_text("\n".join(lines) + "\n")
    return tmp_path / "t.csv"


@pytest.mark.parametrize("form", HEADERLESS)
def test_a_table_with_no_header_is_refused_unless_that_is_said(form, tmp_path):
    path = saved(tmp_path, HEADERLESS[form])
    with pytest.raises(FedsentryError, match="Pass --no-header"):
        read(path, label="4")
    table = read(path, label="4", header=False)
    assert list(table.titles) == ["1", "2", "3", "4"]
    assert [table.labels.names[n] for n in table.labels.index] == [
        line.split(",")[3] for line in HEADERLESS[form]
    ]


@pytest.mark.parametrize("header", ["a,b,c,label", "0,1,2,label", "size,80,443,label"])
def test_a_table_with_a_header_is_refused_under_no_header(header, tmp_path):
    path = saved(tmp_path, [header, *HEADERLESS["mostly numbers"]])
    assert len(read(path).cells) == 3
    with pytest.raises(FedsentryError, match="Leave out --no-header"):
        read(path, label="4", header=False)


@pytest.mark.parametrize(
    "title", [["# Exported: March", "# Source: ward 7"], ["Ward 7,,,", ",,,"], ["sep=,"]]
)
def test_a_title_above_a_table_with_no_header_is_no_row(title, tmp_path):
    path = saved(tmp_path, [*title, "tcp,,,normal", *HEADERLESS["only words"]])
    assert len(read(path, label="4", header=False).cells) == 4


@pytest.mark.parametrize("name", ["FEA1", "PAR1", "GMBU", "BZh9", "[ms]"])
def test_a_first_name_that_is_like_a_formats_magic_bytes_is_a_name(name, tmp_path):
    assert len(read(saved(tmp_path, [f"{name},b,c,label", *HEADERLESS["mostly numbers"]])).cells) == 3


def test_a_first_row_that_is_too_wide_is_a_bad_line(tmp_path):
    path = saved(tmp_path, ["a,1,2,3", "b,1,2,3", *["a,1,2"] * 3])
    reading = Reading(header=False, strict=False)
    assert (sum(map(len, read_file(path, reading))), reading.tally.bad_lines) == (3, 2)


def test_nsl_kdd_is_read_as_downloaded(data):
    table = read(data / "tables/nsl-kdd-train20.txt.gz", header=False, label="42")
    assert len(table.cells) == 25_192
    np.testing.assert_array_equal(table.cells.numbers_of(["5"])[:3, 0], [491, 146, 0])
    assert table.labels.names[table.labels.index[2]] == "neptune"
