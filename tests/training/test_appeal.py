import polars as pl
import pytest
from samples import flows

import fedsentry


def wards(mixed):
    """The first `mixed` of nine sites have seen attacks."""
    rows = [flows(400, seed) for seed in range(9)]
    return {
        str(n): each if n < mixed else each.filter(pl.col("Label") == "Benign") for n, each in enumerate(rows)
    }


@pytest.mark.parametrize("mixed", [1, 3])
def test_the_few_sites_with_attacks_are_heard_from_the_first_round(mixed, tmp_path):
    summary = fedsentry.train(wards(mixed), tmp_path, rounds=5, hidden=16, task="binary").summary
    assert [site["rounds"]["rejected"] for site in summary["sites"].values()] == [0] * 9
    assert summary["test"]["per_class"]["attack"]["recall"] > 0.7


def test_a_faulty_site_among_them_wins_no_appeal(tmp_path):
    run = fedsentry.train(wards(1), tmp_path, rounds=5, hidden=16, task="binary", fault="sign:1")
    assert run.summary["sites"]["0"]["rounds"]["rejected"] == 5
