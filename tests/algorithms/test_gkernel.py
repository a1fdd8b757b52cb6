import numpy as np
import pytest
from samples import flows
from scipy import stats

import fedsentry
from fedsentry.algorithms.gkernel import judge
from fedsentry.algorithms.parts import Update
from fedsentry.settings import Settings


def updates(scales):
    rng = np.random.default_rng(0)
    return [Update(rng.standard_t(9, 300) * scale, 100, 2, rng.lognormal(0, 0.5)) for scale in scales]


def test_deviations_and_kurtosis_match_scipy():
    given = updates(np.linspace(0.3, 3, 11))
    deltas, verdicts = np.array([each.delta for each in given]), judge(given, Settings())
    for name, values in (
        ("loss_z", [each.loss for each in given]),
        ("distance_z", np.linalg.norm(deltas - np.median(deltas, 0), axis=1)),
    ):
        logs = np.log(values)
        expected = (logs - np.median(logs)) / stats.median_abs_deviation(logs, scale="normal")
        np.testing.assert_allclose([getattr(each, name) for each in verdicts], expected, rtol=1e-4, atol=1e-6)
    np.testing.assert_allclose(
        [each.kurtosis for each in verdicts], stats.kurtosis(deltas, axis=1, fisher=False), rtol=1e-4
    )


def test_faulty_sites_hide_each_other_from_the_mean_but_not_from_the_median():
    given = updates([30] * 5 + [1] * 15)
    assert all(each.distance_z > 2 for each in judge(given, Settings())[:5])
    assert not any(each.distance_z > 2 for each in judge(given, Settings(spread="std"))[:5])


def test_flagging_is_not_rejecting_by_default():
    given = updates([1.5, 30] + [1] * 8)
    odd, broken = judge(given, Settings())[:2]
    assert (odd.flagged, odd.rejected, broken.rejected) == (True, None, "too far")
    assert judge(given, Settings(gate="flagged"))[0].rejected == "flagged"
    assert not judge(given, Settings(significance=1e-9))[0].flagged


@pytest.mark.parametrize("kind", ["flip", "noise", "sign", "scale", "nan"])
def test_each_faulty_site_has_a_higher_n0_than_any_healthy_one(kind, tmp_path):
    run = fedsentry.train(
        flows(3000),
        tmp_path,
        algorithm="gfedprox",
        fault=f"{kind}:2",
        sites=10,
        split="dirichlet:2",
        rounds=10,
        epochs=2,
        hidden=16,
    )
    n0 = [site["n0"] for site in run.summary["sites"].values()]
    assert min(n0[:2]) > max(n0[2:])
    assert run.summary["test"]["accuracy"] > 0.9
    assert any("site-01, site-02" in warning for warning in run.summary["warnings"])


@pytest.mark.parametrize("kind", ["sign", "scale"])
def test_three_sites_have_no_n0_and_survive_a_faulty_one(kind, tmp_path):
    run = fedsentry.train(
        flows(3000), tmp_path, fault=f"{kind}:1", sites=3, split="iid", rounds=6, epochs=2, hidden=16
    )
    assert [site["n0"] for site in run.summary["sites"].values()] == [None] * 3
    assert run.summary["test"]["accuracy"] > 0.9


def test_dropping_and_slow_sites_miss_rounds_and_do_partial_work(tmp_path):
    run = fedsentry.train(
        flows(), tmp_path, fault=["drop:1", "slow:1"], sites=3, split="iid", rounds=20, epochs=4, hidden=16
    )
    assert 4 <= run.summary["sites"]["site-1"]["rounds"]["absent"] <= 16
    steps = np.array(
        [[event["sites"][name]["steps"] for name in ("site-2", "site-3")] for event in run.rounds()]
    )
    assert (steps[:, 0] < steps[:, 1]).all()
    assert len(set(steps[:, 0])) > 3
