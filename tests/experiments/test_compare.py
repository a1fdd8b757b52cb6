import json
import statistics

import numpy as np
import polars as pl
import pytest
from samples import flows, model_bytes

import fedsentry
from fedsentry.runs.folder import RunFolder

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
