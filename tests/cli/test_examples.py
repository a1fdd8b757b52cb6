import os
import subprocess
import sys
from pathlib import Path

from samples import cli

EXAMPLES = Path(__file__).parents[2] / "examples"


def test_own_data_trains_on_arrays_by_site(tmp_path):
    done = subprocess.run(
        [sys.executable, EXAMPLES / "own_data.py", tmp_path], capture_output=True, text=True
    )
    assert done.stdout == "['benign', 'flood', 'scan']\n", done.stderr


def test_an_own_model_trains_and_is_imported_only_when_named_again(table_file, tmp_path):
    model, env = ["--model", "own_model:Residual"], os.environ | {"PYTHONPATH": str(EXAMPLES)}
    assert (
        cli("train", table_file, "--out", tmp_path, "--sites", 3, "--rounds", 3, *model, env=env).returncode
        == 0
    )
    detect = ["detect", tmp_path, table_file, "--format", "csv", "--all"]
    refused = cli(*detect, env=env)
    assert (refused.returncode, "never imported" in refused.stderr) == (2, True)
    predicted = [line.split(",")[1] for line in cli(*detect, *model, env=env).stdout.splitlines()]
    labels = [line.split(",")[-1] for line in table_file.read_text().splitlines()]
    assert sum(a == b for a, b in zip(predicted, labels, strict=True)) > 1300
