import numpy as np
import pytest

import fedsentry
from fedsentry.experiments.papers.synthetic import devices


def test_the_observation_tables_come_out_to_the_printed_digits(data, tmp_path):
    tables = fedsentry.reproduce("gfedprox", data, tmp_path).tables
    assert [[(row[2], row[4]) for row in table.rows[:3]] for table in tables] == [
        [("67.9931", "127.079"), ("67.7156", "124.469"), ("67.9929", "127.073")],
        [("3.05733", "3.758"), ("3.2", "3.95"), ("3.05", "3.95")],
        [("0.76", "3.23277"), ("0.5", "2.5"), ("0.5", "3")],
    ]


def test_ids_runs_the_grid_and_says_what_differs(data, tmp_path):
    found = fedsentry.reproduce("ids", data / "iomt-trafficdata", tmp_path, epochs=1, rounds=1, sites=4)
    assert [table.rows[0][:2] for table in found.tables] == [("fedavg", "0.9954"), ("fedavg", "0.8316")]
    assert len(list(tmp_path.rglob("summary.json"))) == 36
    notes = " ".join(found.notes)
    assert all(
        each in notes for each in ("epochs is 1 here and 100", "1,350 rows here", "CICIoMT2024 is not under")
    )


def test_platform_trains_the_cnn_on_mnist(data, tmp_path):
    found = fedsentry.reproduce(
        "platform", data, tmp_path, repeats=1, rounds=1, epochs=4, site_rows=500, lr=0.1
    )
    fedavg, fedsgd = (float(row[2]) for row in found.tables[0].rows)
    assert fedavg > 0.5 > fedsgd


def test_synthetic_devices_follow_the_papers_recipe():
    x = np.concatenate([x - x.mean(axis=0) for x, _ in devices(0).values()])
    np.testing.assert_allclose(x.var(axis=0), np.arange(1, 61) ** -1.2, rtol=0.1)


def test_fedprox_beats_dropping_stragglers_on_synthetic_devices(tmp_path):
    rows = fedsentry.reproduce("synthetic", out=tmp_path, repeats=1, rounds=25, epochs=5).tables[0].rows
    assert float(rows[2][1]) > float(rows[0][1]) + 0.05


def test_a_missing_download_is_named(tmp_path):
    with pytest.raises(fedsentry.FedsentryError, match="no train-images"):
        fedsentry.reproduce("platform", tmp_path, tmp_path / "out")


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"mu": 5}, "entrants differ in mu"),
        ({"partial_work": "keep"}, "entrants differ in partial_work"),
        ({"repeats": 1.5}, "whole number"),
    ],
    ids=str,
)
def test_a_setting_that_the_experiment_would_drop_is_refused(tmp_path, given, message):
    with pytest.raises(fedsentry.FedsentryError, match=message):
        fedsentry.reproduce("synthetic", out=tmp_path, **given)


def test_what_an_experiment_has_no_use_for_is_noted(data, tmp_path, caplog):
    notes = fedsentry.reproduce("gfedprox", data, tmp_path / "a", repeats=2, epochs=1).notes
    assert [each.partition(",")[0] for each in notes[:2]] == ["epochs has no effect", "repeats has no effect"]
    notes = fedsentry.reproduce("synthetic", data, tmp_path / "b", repeats=1, rounds=1, epochs=1, q=2).notes
    assert caplog.messages == ["q = 2.0 has no effect without qfedavg."]
    assert any("was not read" in each for each in notes)
