"""What earlier releases stored still opens.

Release 0.1.0 wrote `format-1`: a run on synthetic rows that was stopped after two of its four rounds, and
the scores that it gave the first rows, then and once resumed.
"""

import shutil
from pathlib import Path

import numpy as np
import polars as pl

import fedsentry
from fedsentry.deployment.messages import NOT_IN_A_JOB, job_for
from fedsentry.deployment.participation import AcceptedJob
from fedsentry.report import write_report
from fedsentry.runs.folder import RunFolder
from fedsentry.settings import Settings

STORED = Path(__file__).with_name("format-1")
ROWS, SCORES = pl.read_csv(STORED / "flows.csv"), pl.read_csv(STORED / "scores.csv")


def assert_scores(run, column):
    found = fedsentry.load(run).predict(ROWS.head(len(SCORES)))["score"]
    np.testing.assert_allclose(found, SCORES[column], atol=1e-4)


def test_a_model_gives_the_scores_that_it_gave():
    assert_scores(STORED / "stopped", "stopped")


def test_a_stopped_run_is_reported_and_ends_as_it_would_have(tmp_path):
    run = shutil.copytree(STORED / "stopped", tmp_path / "run")
    assert "Flood" in write_report(run).read_text()
    assert [event["round"] for event in fedsentry.train(ROWS, run, resume=True).rounds()] == [1, 2, 3, 4]
    assert_scores(run, "finished")


def test_its_settings_repeat_the_run(tmp_path):
    assert_scores(fedsentry.train(ROWS, tmp_path, config=STORED / "stopped/config.toml"), "finished")


def test_training_goes_on_from_its_model(tmp_path):
    run = fedsentry.train(ROWS, tmp_path, start_from=STORED / "stopped", sites=2, rounds=5)
    assert run.summary["test"]["accuracy"] > 0.9


def test_a_site_goes_on_with_a_job_that_it_accepted():
    stored = RunFolder(STORED / "stopped").config()
    accepted = AcceptedJob(id="1", settings={name: stored[name] for name in stored.keys() - NOT_IN_A_JOB})
    assert accepted.goes_on_as(job_for("1", "run", Settings.checked(stored)))
