"""A run that release 0.2.0 stopped goes on with its data read as it was then."""

import json

import polars as pl
import pytest
from samples import flows

import fedsentry
from fedsentry.runs.folder import RunFolder

NEW_SETTINGS = ("format", "header", "label_by_name", "attacks", "as_written")


def stopped_by_the_earlier_release(data, path, **settings):
    folder = RunFolder(path)
    quick = {"sites": 2, "rounds": 2, "epochs": 1, "model": "linear"}
    fedsentry.train(
        data, path, as_written=True, on_round=lambda *_: folder.ask_to_stop(), **quick, **settings
    )
    (path / "run.json").write_text(json.dumps(folder.facts() | {"format": 2}))
    lines = (path / "config.toml").read_text().splitlines(keepends=True)
    (path / "config.toml").write_text("".join(line for line in lines if not line.startswith(NEW_SETTINGS)))
    return path


def test_it_keeps_its_background_rows_its_columns_and_its_split(tmp_path):
    frame = flows(600).with_columns(
        pl.col("Label").replace("Scan", "Background"),
        difficulty=pl.col("Packets") % 3,
        ts=0,
        uid=pl.int_range(600) % 9,
    )
    run = stopped_by_the_earlier_release(frame, tmp_path)
    began = RunFolder(run).summary()["test"]["per_class"]
    with pytest.raises(fedsentry.FedsentryError, match=r"An earlier release began this run.*--from"):
        fedsentry.train(frame.head(500), run, resume=True)
    summary = fedsentry.train(frame, run, resume=True).summary
    assert (summary["rounds"], "difficulty" in summary["data"]["used"]) == (2, True)
    assert summary["test"]["per_class"]["Background"]["rows"] == began["Background"]["rows"]


def test_it_is_refused_if_other_labels_now_count_as_benign(tmp_path):
    frame = flows(600).with_columns(pl.col("Label").replace("Scan", "clean"))
    run = stopped_by_the_earlier_release(frame, tmp_path, task="binary", benign="Benign")
    config = (run / "config.toml").read_text()
    (run / "config.toml").write_text(config.replace('"Benign",', ""))
    with pytest.raises(fedsentry.FedsentryError, match="other labels now count as benign"):
        fedsentry.train(frame, run, resume=True)


def test_it_goes_on_where_its_flows_now_have_another_state(wards, tmp_path):
    fedsentry.write_flows(wards / "unseen.pcap", tmp_path / "flows.csv", rules=wards / "rules.toml")
    now = pl.read_csv(tmp_path / "flows.csv")
    then = now.with_columns(pl.col("conn_state").replace("SF", "RSTR"))
    run = stopped_by_the_earlier_release(then, tmp_path / "run")
    with pytest.raises(fedsentry.FedsentryError, match="not what the run"):
        fedsentry.train(now.head(500), run, resume=True)
    assert fedsentry.train(now, run, resume=True).summary["rounds"] == 2
