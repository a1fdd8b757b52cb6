"""What every algorithm must do."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from samples import flows, model_bytes

import fedsentry
from fedsentry.algorithms import AGGREGATIONS, FEDERATED
from fedsentry.algorithms.parts import Update
from fedsentry.algorithms.sparse import hold_back
from fedsentry.settings import Settings

SMALL = {"sites": 6, "rounds": 8, "hidden": 16}


class KilledError(Exception):
    pass


def stop_after_round_3(event, settings):
    if event["round"] == 3:
        raise KilledError


@pytest.mark.parametrize("name", FEDERATED)
def test_it_learns_past_a_nan_site_and_resumes_to_the_same_model_on_other_threads(name, tmp_path):
    settings = SMALL | {"algorithm": name, "fault": "nan:1", "fraction": 0.85, "split": "dirichlet:2"}
    whole = fedsentry.train(flows(), tmp_path / "whole", threads=1, **settings)
    assert whole.summary["test"]["accuracy"] > 0.85
    assert whole.summary["sites"]["site-1"]["rounds"]["accepted"] == 0

    with pytest.raises(KilledError):
        fedsentry.train(flows(), tmp_path / "parts", threads=2, on_round=stop_after_round_3, **settings)
    assert model_bytes(fedsentry.train(flows(), tmp_path / "parts", resume=True)) == model_bytes(whole)


@pytest.mark.parametrize("name", ["qfedavg", "fedyogi", "scaffold"])
def test_the_gkernel_gate_composes_with_other_algorithms(name, tmp_path):
    run = fedsentry.train(
        flows(), tmp_path, algorithm=name, gate="flagged", fault="scale:1", split="iid", **SMALL
    )
    assert run.summary["sites"]["site-1"]["rounds"]["rejected"] == 8
    assert run.summary["test"]["accuracy"] > 0.85


@given(
    st.sampled_from(["mean", "median", "trimmed", "krum"]),
    st.lists(st.integers(1, 10**6), min_size=1, max_size=12),
    st.integers(0, 99),
)
def test_an_aggregate_lies_among_the_updates(name, rows, seed):
    deltas = np.random.default_rng(seed).normal(size=(len(rows), 9))
    found = AGGREGATIONS[name](
        [Update(delta, n, 1, 1.0) for delta, n in zip(deltas, rows, strict=True)], 0.1, Settings()
    )
    assert ((deltas.min(axis=0) - 1e-9 <= found) & (found <= deltas.max(axis=0) + 1e-9)).all()


def test_sites_drawn_by_size_get_a_plain_mean():
    updates = [Update(np.array([0.0]), 1, 1, 1.0), Update(np.array([4.0]), 99, 1, 1.0)]
    assert AGGREGATIONS["mean"](updates, 0.1, Settings(sampling="size", fraction=0.5)) == 2


def test_a_sparse_update_and_its_remainder_add_up():
    sent, kept = hold_back(np.array([0.1, -5, 0.3, 2]), 0.5)
    assert (sent.tolist(), kept.tolist()) == ([0, -5, 0, 2], [0.1, 0, 0.3, 0])


def test_sparse_updates_save_bytes_and_still_learn(tmp_path):
    summary = fedsentry.train(flows(), tmp_path, sparsity=0.9, **SMALL).summary
    assert summary["bytes_up"] < 0.15 * summary["bytes_down"]
    assert summary["bytes_saved"] == summary["bytes_down"] - summary["bytes_up"]
    assert summary["test"]["accuracy"] > 0.85
