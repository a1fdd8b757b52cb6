import json
import subprocess
import sys

import polars as pl
import pytest
from samples import COMMAND, cli

from fedsentry.runs.outputs import appending
from fedsentry.runs.spreadsheet import to_csv

FILL_THE_DISK = """
import resource, sys
from pathlib import Path
from fedsentry.runs.outputs import appending
resource.setrlimit(resource.RLIMIT_FSIZE, (25, 25))
with appending(Path(sys.argv[1])) as append:
    append(b'{"n": 1}\\n')
    append(b'{"n": 2}\\n{"n": 3}\\n')
"""


def test_a_second_detector_on_one_output_is_refused(trained, table_file, tmp_path):
    out = tmp_path / "alerts.json"
    (tmp_path / "link.json").symlink_to(out)
    command = [*COMMAND, "detect", trained.path, "-", "--out", out]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stderr=subprocess.PIPE) as first:
        first.stdin.write(table_file.read_bytes() + b"a,bad,line\n")
        first.stdin.flush()
        assert b"bad line" in first.stderr.readline()
        second = cli("detect", trained.path, table_file, "--out", tmp_path / "link.json")
        first.communicate()
    assert (first.returncode, second.returncode) == (0, 2)
    assert "Another command is writing" in second.stderr
    assert len([json.loads(line) for line in out.read_text().splitlines()]) == 4
    assert sorted(each.name for each in tmp_path.iterdir()) == ["alerts.json", "link.json"]


def test_a_full_disk_leaves_whole_lines(tmp_path):
    out = tmp_path / "alerts.json"
    done = subprocess.run([sys.executable, "-B", "-c", FILL_THE_DISK, out], capture_output=True, text=True)
    assert "Make room" in done.stderr
    assert out.read_text() == '{"n": 1}\n{"n": 2}\n'


@pytest.mark.parametrize(
    ("before", "kept"),
    [
        (b'{"n": 1}\n{"n": ', b'{"n": 1}\n'),
        (b'{"n": 1}', b'{"n": 1}\n'),
        (b"row,score\n1,0.5", b"row,score\n1,0.5\n"),
        (b"", b""),
    ],
)
def test_the_next_alert_never_joins_a_torn_line(tmp_path, before, kept):
    out = tmp_path / "alerts.json"
    out.write_bytes(before)
    with appending(out) as append:
        append(b'{"n": 2}\n')
    assert out.read_bytes() == kept + b'{"n": 2}\n'


def test_control_characters_in_csv_are_spelt_out():
    frame = pl.DataFrame({"\x1b[2J": ["a\x1b]0;b\x07", "\x9b1m\u202e", "é\tü"]})
    assert to_csv(frame).decode() == "\\x1b[2J\na\\x1b]0;b\\x07\n\\x9b1m\\u202e\né\tü\n"
