"""What earlier releases stored still opens.

Release 0.1.0 wrote `format-1`, and 0.2.0 wrote `format-2`. Each is a run on the same synthetic rows that
was stopped after two of its four rounds, and the scores that it gave the first rows, then and once resumed.
"""

import shutil
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from samples import flows

import fedsentry
from fedsentry.deployment.messages import NOT_IN_A_JOB, job_for
from fedsentry.deployment.participation import AcceptedJob
from fedsentry.report import write_report
from fedsentry.runs.folder import RunFolder
from fedsentry.settings import Settings
from fedsentry.training.alarms import EDGES

HERE = Path(__file__).parent
ROWS = pl.read_csv(HERE / "format-1/flows.csv")


@pytest.fixture(params=["format-1", "format-2"])
def stopped(request):
    return HERE / request.param / "stopped"


def assert_scores(run, stopped, column):
    expected = pl.read_csv(stopped.with_name("scores.csv"))[column]
    found = fedsentry.load(run).predict(ROWS.head(len(expected)))["score"]
    np.testing.assert_allclose(found, expected, atol=1e-4)


def test_a_model_gives_the_scores_that_it_gave(stopped):
    assert_scores(stopped, stopped, "stopped")


def test_a_model_is_calibrated_and_saved(stopped, tmp_path):
    benign = flows(2000, seed=1).filter(Label="Benign")
    fedsentry.load(stopped).calibrated(benign, 0.05).save(tmp_path / "own.safetensors")
    after = fedsentry.load(tmp_path / "own.safetensors")
    scores = after.predict(benign)["score"].to_numpy()
    assert after.card.threshold == min(edge for edge in EDGES if np.mean(scores >= edge) <= 0.05)
    assert_scores(tmp_path / "own.safetensors", stopped, "stopped")


def test_a_stopped_run_is_reported_and_ends_as_it_would_have(stopped, tmp_path):
    run = shutil.copytree(stopped, tmp_path / "run")
    assert "Flood" in write_report(run).read_text()
    assert [event["round"] for event in fedsentry.train(ROWS, run, resume=True).rounds()] == [1, 2, 3, 4]
    assert_scores(run, stopped, "finished")


def test_its_settings_repeat_the_run(stopped, tmp_path):
    assert_scores(fedsentry.train(ROWS, tmp_path, config=stopped / "config.toml"), stopped, "finished")


def test_training_goes_on_from_its_model(stopped, tmp_path):
    run = fedsentry.train(ROWS, tmp_path, start_from=stopped, sites=2, rounds=5)
    assert run.summary["test"]["accuracy"] > 0.9


def test_a_site_goes_on_with_a_job_that_it_accepted(stopped):
    stored = RunFolder(stopped).config()
    accepted = AcceptedJob(id="1", settings={name: stored[name] for name in stored.keys() - NOT_IN_A_JOB})
    assert accepted.goes_on_as(job_for("1", "run", Settings.checked(stored)))
