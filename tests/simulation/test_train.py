import json

import numpy as np
import polars as pl
import pytest
from samples import flows, model_bytes, read
from sklearn.metrics import confusion_matrix, f1_score

import fedsentry
from fedsentry import FedsentryError
from fedsentry.runs.folder import RunFolder
from fedsentry.simulation.splits import deal
from fedsentry.training.recipes import resolve

SMALL = {"sites": 5, "rounds": 3, "hidden": 16}


def test_every_round_scores_the_server_and_each_site(trained):
    assert [event["round"] for event in trained.rounds()] == [1, 2, 3, 4, 5, 6]
    for event in trained.rounds():
        assert event["test"]["rows"] == 300
        for name, site in event["sites"].items():
            rows = trained.summary["sites"][name]
            assert (site["validation"]["rows"], site["test"]["rows"], site["own"]["rows"]) == (
                rows["validation_rows"],
                rows["test_rows"],
                rows["test_rows"],
            )
    assert sum(site["rows"] for site in trained.summary["sites"].values()) == 1200
    assert json.loads((trained.path / "summary.json").read_text()) == trained.summary


def test_the_summary_scores_are_those_of_the_saved_model(trained, table_file):
    table = read(table_file)
    partition = deal(table, table.labels, resolve({"sites": 5}))
    guess, truth = fedsentry.load(trained).predict(table_file)["prediction"], flows()["Label"]
    places = [
        (partition.test, trained.summary["test"]),
        (partition.sites["site-2"][2], trained.summary["sites"]["site-2"]["test"]),
    ]
    for rows, scores in places:
        assert (
            scores["confusion"]
            == confusion_matrix(truth[rows], guess[rows], labels=trained.summary["classes"]).tolist()
        )
        assert scores["macro_f1"] == pytest.approx(f1_score(truth[rows], guess[rows], average="macro"))
    assert trained.summary["test"]["accuracy"] > 0.9


def test_the_saved_config_repeats_the_run_and_another_seed_does_not(trained, tmp_path):
    assert model_bytes(
        fedsentry.train(out=tmp_path / "a", config=trained.path / "config.toml")
    ) == model_bytes(trained)
    assert model_bytes(
        fedsentry.train(out=tmp_path / "b", config=trained.path / "config.toml", seed=1)
    ) != model_bytes(trained)


@pytest.mark.parametrize("recipe", ["tuned", "plain"])
def test_test_and_validation_rows_never_shape_the_model(recipe, tmp_path):
    table = read(flows())
    training = deal(table, table.labels, resolve(SMALL | {"recipe": recipe})).training
    held = ~pl.int_range(1500).is_in(training.tolist())
    spoilt = flows().with_columns(
        Bytes=pl.when(held).then(10**9).otherwise("Bytes"),
        Proto=pl.when(held).then(pl.lit("x")).otherwise("Proto"),
    )
    runs = [
        fedsentry.train(frame, tmp_path / str(n), recipe=recipe, **SMALL)
        for n, frame in enumerate((flows(), spoilt))
    ]
    clean, other = map(fedsentry.load, runs)
    np.testing.assert_array_equal(clean.model, other.model)
    # Validation rows decide the alert threshold, and how their attacks scored is kept with it.
    decided = {"threshold", "attack_scores", "class_scores"}
    assert clean.card.model_dump(exclude=decided) == other.card.model_dump(exclude=decided)


def test_a_target_stops_the_run_on_validation_rows(tmp_path):
    wrong = flows(200, 1).with_columns(pl.col("Label").shuffle(0))
    run = fedsentry.train(flows(), tmp_path, test=wrong, target=0.9, sites=5, hidden=16, epochs=1, lr=0.003)
    scores = [event["validation"]["weighted_f1"] for event in run.rounds()]
    assert max(scores[:-1]) < 0.9 <= scores[-1]
    assert run.summary["test"]["weighted_f1"] < 0.6


def test_without_server_rows_the_test_score_is_the_sum_over_sites(tmp_path):
    summary = fedsentry.train(flows(), tmp_path, test_share=0, **SMALL).summary
    assert (
        summary["test"]["confusion"]
        == np.sum([site["test"]["confusion"] for site in summary["sites"].values()], axis=0).tolist()
    )


def test_test_rows_that_also_occur_in_training_are_counted(tmp_path):
    summary = fedsentry.train(
        flows(), tmp_path, test=pl.concat([flows()[:50], flows(150, 1)]), site_split="100/0/0", **SMALL
    ).summary
    assert (summary["duplicates"]["share"], summary["duplicates"]["rest"]["rows"]) == (0.25, 150)


def test_a_window_learns_what_only_the_order_shows(tmp_path):
    x = np.random.default_rng(0).normal(size=4000)
    frame = pl.DataFrame({"x": x, "label": np.where(np.roll(x, 2) > 0, "attack", "benign")})
    one, four = (
        fedsentry.train(frame, tmp_path / str(n), window=n, split="iid", **SMALL | {"rounds": 8})
        for n in (1, 4)
    )
    assert one.summary["test"]["accuracy"] < 0.6
    assert four.summary["test"]["accuracy"] > 0.85


def test_windows_over_a_file_sorted_by_label_bring_a_warning():
    assert any(
        "sorted by label" in each
        for each in fedsentry.inspect(flows().sort("Label"), window=4, sites=3)["warnings"]
    )


def test_sites_that_each_lack_classes_share_one_model(tmp_path):
    run = fedsentry.train(flows(), tmp_path, split="dirichlet:1e-9", model="mlp", **SMALL | {"sites": 12})
    assert fedsentry.load(run).classes == ("Benign", "Flood", "Scan")
    assert all(event["updates"] for event in run.rounds())


def test_joining_gains_a_site_the_attack_that_it_never_saw(tmp_path):
    sites = {"north": flows(800, 1).filter(pl.col("Label") != "Scan"), "south": flows(800, 2)}
    run = fedsentry.train(sites, tmp_path, gain=True, rounds=8, hidden=16)
    gain = run.summary["sites"]["north"]["gain"]["per_class"]["Scan"]
    assert gain["alone"] == 0
    assert gain["shared"] == run.summary["test"]["per_class"]["Scan"]["f1"] > 0.7
    assert (
        "Scan" not in fedsentry.load(tmp_path / "alone/models/1.safetensors").predict(flows())["prediction"]
    )


def test_pooled_puts_the_same_rows_at_one_site(trained, table_file, tmp_path):
    (site,) = fedsentry.train(table_file, tmp_path, algorithm="pooled", **SMALL).summary["sites"].values()
    assert site["train_rows"] == sum(each["train_rows"] for each in trained.summary["sites"].values())


@pytest.mark.parametrize(
    ("frame", "settings", "message"),
    [
        (flows().drop("Label"), {}, "No label column"),
        (flows(), {"label": "lable"}, "Did you mean 'label'"),
        (flows().with_columns(Label=pl.lit("Benign")), {}, "one class"),
        (flows().clear(), {}, "no rows"),
        (flows(30), {"sites": 50}, "fewer --sites"),
        (flows(100), {"split": "iid"}, "fewer --sites"),
        (flows(), {"task": "category"}, "CICIoMT2024 only"),
        (flows(), {"benign": "Normal"}, "No row has the label"),
        (flows(), {"fault": "nan:21"}, "only 20"),
        (flows(), {"model": "cnn"}, "square images"),
        (flows().select("Label", zero=0), {}, "No column is left"),
    ],
)
def test_bad_input_is_refused_before_anything_is_written(frame, settings, message, tmp_path):
    with pytest.raises(FedsentryError, match=message):
        fedsentry.train(frame, tmp_path / "run", **settings)
    assert not (tmp_path / "run").exists()


@pytest.mark.slow
def test_the_default_recipe_detects_real_attacks(data, tmp_path):
    test = fedsentry.train(data / "ciciomt2024/sample-39col.csv.gz", tmp_path).summary["test"]
    assert test["weighted_f1"] >= 0.82
    assert test["macro_f1"] >= 0.8


@pytest.mark.parametrize(
    "settings",
    [
        {"lr": 0.001, "stragglers": 0.5},
        {"algorithm": "scaffold", "window": 2, "fault": "drop:1", "batch": 4, "lr": 0.02},
    ],
    ids=str,
)
def test_sites_batched_as_on_a_gpu_give_the_threaded_model(settings, tmp_path):
    threaded, batched = (
        fedsentry.load(
            fedsentry.train(
                flows(), tmp_path / str(each), sites=4, rounds=3, epochs=2, batch_sites=each, **settings
            )
        )
        for each in (False, True)
    )
    np.testing.assert_allclose(batched.model, threaded.model, atol=1e-4)


@pytest.mark.parametrize(
    "settings", [{"stragglers": 0.5}, {"algorithm": "scaffold", "fault": "drop:2"}], ids=str
)
def test_small_sites_that_share_calls_do_what_each_would_do_alone(settings, tmp_path, monkeypatch):
    def run(name):
        return fedsentry.train(
            flows(6000), tmp_path / name, sites=70, rounds=2, epochs=2, hidden=16, **settings
        )

    shared = run("shared")
    monkeypatch.setattr("fedsentry.engines.threads._MANY_SITES", 100)
    alone = run("alone")
    np.testing.assert_allclose(fedsentry.load(shared).model, fedsentry.load(alone).model, atol=1e-6)
    for name, site in alone.rounds()[-1]["sites"].items():
        found = shared.rounds()[-1]["sites"][name]
        assert found.get("loss", 0) == pytest.approx(site.get("loss", 0), rel=1e-4)
        for part in {"own", "validation", "test"} & site.keys():
            assert found[part]["cells"] == site[part]["cells"]


def test_part_of_an_epoch_takes_that_part_of_the_steps(tmp_path):
    run = fedsentry.train(
        flows(8000), tmp_path, sites=1, site_split="100/0/0", rounds=1, epochs=0.25, batch=64
    )
    assert run.rounds()[0]["sites"]["site-1"]["steps"] == 6400 / 64 / 4


def test_a_stopped_run_has_a_model_and_goes_on_to_the_same_end(tmp_path):
    whole = fedsentry.train(flows(), tmp_path / "whole", sites=2, rounds=4)
    folder = RunFolder(tmp_path / "stopped")
    stopped = fedsentry.train(
        flows(), folder.path, sites=2, rounds=4, on_round=lambda *_: folder.ask_to_stop()
    )
    assert (stopped.summary["stopped"], stopped.summary["rounds"]) == (True, 1)
    assert model_bytes(stopped) != model_bytes(whole)
    assert model_bytes(fedsentry.train(flows(), folder.path, resume=True)) == model_bytes(whole)


def test_a_table_too_large_to_hold_twice_gives_the_same_model(tmp_path, monkeypatch):
    settings = {"sites": 2, "rounds": 2, "epochs": 1, "window": 2, "fault": "noise:1"}
    small = fedsentry.train(flows(), tmp_path / "small", **settings)
    monkeypatch.setattr("fedsentry.training.holding.LARGE_TABLE", 0)
    assert model_bytes(fedsentry.train(flows(), tmp_path / "large", **settings)) == model_bytes(small)
