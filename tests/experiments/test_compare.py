import json
import shutil
import statistics
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from samples import flows, model_bytes, read
from sklearn.metrics import f1_score

import fedsentry
from fedsentry.runs.folder import RunFolder
from fedsentry.simulation.splits import deal
from fedsentry.training.recipes import resolve

GRID = {"algorithms": ["fedavg", "fedyogi", "alone"], "splits": ["iid", "dirichlet:0.3"], "repeats": 2}
SMALL = {"sites": 3, "rounds": 3, "hidden": 16}


@pytest.fixture(scope="module")
def whole(tmp_path_factory):
    return fedsentry.compare(flows(), tmp_path_factory.mktemp("whole"), target=0.9, **GRID, **SMALL)


def test_the_table_is_the_mean_and_spread_of_the_runs(whole):
    folders = [RunFolder(whole.path / f"runs/iid/fedyogi/seed-{seed}") for seed in (0, 1)]
    scores = [folder.summary()["test"]["weighted_f1"] for folder in folders]
    row = (
        pl.read_csv(whole.path / "comparison.csv").filter(split="iid", algorithm="fedyogi").row(0, named=True)
    )
    assert (row["weighted_f1"], row["weighted_f1_std"]) == pytest.approx(
        (statistics.mean(scores), statistics.stdev(scores))
    )
    worst = [
        min(site["test"]["weighted_f1"] for site in folder.summary()["sites"].values()) for folder in folders
    ]
    assert row["worst_site_f1"] == pytest.approx(statistics.mean(worst))
    assert row["bytes_sent"] == pytest.approx(
        2 * 3 * 3 * np.mean([fedsentry.load(each.path).model.nbytes for each in folders])
    )
    assert json.loads((whole.path / "comparison.json").read_text())["comparison"] == whole.table.to_dicts()


def test_rounds_to_target_are_counted_on_validation_rows(whole):
    for run in whole.runs.to_dicts():
        events = RunFolder(whole.path / run["folder"]).rounds()
        assert run["rounds_to_target"] == next(
            (e["round"] for e in events if e["validation"]["weighted_f1"] >= 0.9), None
        )
    assert whole.runs["rounds"].to_list() == [3] * 12


def test_all_algorithms_get_the_partition_that_train_gives(whole, tmp_path):
    folders = [whole.path / f"runs/dirichlet-0.3/{name}/seed-1" for name in GRID["algorithms"]]
    assert len({json.dumps(RunFolder(folder).facts()["sites"]) for folder in folders}) == 1
    assert model_bytes(folders[0]) == model_bytes(
        fedsentry.train(flows(), tmp_path, split="dirichlet:0.3", seed=1, **SMALL)
    )


def test_gains_are_listed_by_site_and_class(whole):
    assert whole.gains.height == 2 * 2 * 2 * 3 * (3 + 1)
    assert whole.gains.filter(split="dirichlet:0.3", algorithm="fedavg")["gain"].mean() > 0


def test_an_interrupted_comparison_goes_on_where_it_stopped(whole, tmp_path):
    played = []

    def interrupt(event, settings, run, runs):
        played.append((run, event["round"]))
        if played[-1] == (2, 2):
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        fedsentry.compare(flows(), tmp_path, on_round=interrupt, **GRID, **SMALL)
    resumed = fedsentry.compare(flows(), tmp_path, on_round=interrupt, **GRID, **SMALL)
    assert played == [(run, round_) for run in range(12) for round_ in (1, 2, 3)]
    assert resumed.runs["weighted_f1"].equals(whole.runs["weighted_f1"])


def test_other_settings_are_not_mixed_into_a_comparison(whole):
    with pytest.raises(fedsentry.FedsentryError, match="began with rounds = 3"):
        fedsentry.compare(flows(), whole.path, **GRID, **SMALL | {"rounds": 4})


# Each of these sites holds little more than one class.
UNLIKE = {"split": "dirichlet:0.05", "sites": 3, "rounds": 3, "hidden": 16}


@pytest.mark.parametrize(("part", "test_share"), [("validation", 0.2), ("test", 0)])
def test_a_site_alone_is_scored_on_the_rows_of_all_sites(tmp_path, part, test_share):
    settings = UNLIKE | {"algorithm": "alone", "test_share": test_share}
    run = fedsentry.train(flows(), tmp_path, **settings)
    table = read(flows())
    sites = deal(table, table.labels, resolve(settings)).sites.values()
    rows = flows()[np.concatenate([site[1 if part == "validation" else 2] for site in sites])]
    detectors = [fedsentry.load(path) for path in (tmp_path / "models").iterdir()]
    said = [np.take(each.classes, np.argmax(each.predict_proba(rows), axis=1)) for each in detectors]
    expected = f1_score(np.tile(rows["Label"], len(said)), np.concatenate(said), average="weighted")
    assert run.summary[part]["weighted_f1"] == pytest.approx(expected)
    assert expected < 0.8


def test_lone_sites_do_not_reach_a_target_by_their_own_few_classes(tmp_path):
    found = fedsentry.compare(flows(), tmp_path, algorithms=["pooled", "alone"], repeats=2, **UNLIKE)
    pooled, alone = found.table.to_dicts()
    assert alone["weighted_f1"] < alone["target"] - 0.1
    assert (pooled["runs_at_target"], alone["runs_at_target"]) == (2, 0)
    assert "0 of 2" in (tmp_path / "report.html").read_text()
    stopping = fedsentry.train(
        flows(), tmp_path / "lone", algorithm="alone", target=alone["target"], **UNLIKE
    )
    assert stopping.summary["rounds"] == 3


def test_lone_sites_of_an_earlier_format_are_not_counted_at_the_target(whole, tmp_path):
    path = shutil.copytree(whole.path, tmp_path / "copy")
    for file in path.glob("runs/iid/alone/*/run.json"):
        file.write_text(json.dumps(json.loads(file.read_text()) | {"format": 2}))
    table = fedsentry.compare(flows(), path, target=0.1, **GRID, **SMALL).table.filter(algorithm="alone")
    assert dict(table.select("split", "runs_at_target").rows()) == {"iid": 0, "dirichlet:0.3": 2}


def test_a_baseline_beside_private_runs_sets_no_target(tmp_path):
    settings = SMALL | {"epsilon": 30, "split": "iid", "rounds": 1}
    found = fedsentry.compare(flows(3000), tmp_path, algorithms=["fedavg", "alone"], repeats=1, **settings)
    assert found.table["target"].to_list() == [None, None]


def test_a_comparison_that_the_first_release_began_goes_on_by_its_defaults(tmp_path):
    stored = Path(__file__).parents[1] / "stored/format-1"
    shutil.copytree(stored / "stopped", tmp_path / "runs/dirichlet-0.5/fedadam/seed-0")
    rows = pl.read_csv(stored / "flows.csv")
    began = {"sites": 2, "hidden": 8, "rounds": 4, "batch": 32, "sparsity": 0.2}
    found = fedsentry.compare(rows, tmp_path, algorithms=["fedadam", "fedavg", "alone"], repeats=1, **began)
    configs = [RunFolder(tmp_path / folder).config() for folder in found.runs["folder"]]
    assert [(each["bins"], each["dropout"], each["epochs"]) for each in configs] == [(16, 0, 2)] * 3
    assert [each["prior_shift"] for each in configs] == [1, 1, 0]
    expected = pl.read_csv(stored / "scores.csv")["finished"]
    scores = fedsentry.load(tmp_path / found.runs["folder"][0]).predict(rows.head(len(expected)))["score"]
    np.testing.assert_allclose(scores, expected, atol=1e-4)


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"algorithms": {"fedprox": {"mu": 5}}}, "no dict"),
        ({"splits": {"iid": {"sites": 5}}}, "no dict"),
        ({"algorithms": ["fedavg", "fedavg"]}, "fedavg is listed more than once"),
        ({"splits": ["iid", "iid"]}, "iid is listed more than once"),
        ({"splits": ["column:a b", "column:a-b"]}, "share a folder"),
        ({"algorithms": ["fedavg"], "algorithm": "fedprox"}, "Both algorithm and algorithms"),
        ({"splits": ["iid"], "split": "file"}, "Both split and splits"),
        ({"algorithms": []}, "at least one algorithm"),
        ({"repeats": 2.5}, "whole number"),
        ({"repeats": 0}, "whole number"),
        ({"algorithms": ["pooled", "alone"], "fault": "flip:1"}, "sets its own fault"),
        ({"algorithms": ["alone"], "epsilon": 3}, "sets its own epsilon"),
    ],
    ids=str,
)
def test_what_a_comparison_would_drop_is_refused(tmp_path, given, message):
    with pytest.raises(fedsentry.FedsentryError, match=message):
        fedsentry.compare(flows(), tmp_path / "out", **given)
    assert not (tmp_path / "out").exists()


def test_an_algorithm_that_only_the_settings_file_names_is_not_dropped(tmp_path):
    (tmp_path / "mine.toml").write_text('algorithm = "fedprox"')
    with pytest.raises(fedsentry.FedsentryError, match="names fedprox"):
        fedsentry.compare(flows(), tmp_path / "out", config=tmp_path / "mine.toml")


@pytest.mark.parametrize("given", [{"algorithm": "fedprox"}, {"algorithms": "fedprox"}], ids=str)
def test_one_name_is_a_list_of_one_and_its_setting_is_used(tmp_path, given):
    found = fedsentry.compare(flows(), tmp_path, splits="iid", repeats=1, mu=5, **given, **SMALL)
    (folder,) = found.runs["folder"]
    assert folder == "runs/iid/fedprox/seed-0"
    assert RunFolder(tmp_path / folder).config()["mu"] == 5
