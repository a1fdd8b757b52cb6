import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from samples import flows, read

from fedsentry import FedsentryError
from fedsentry.simulation.splits import deal, dirichlet
from fedsentry.training.recipes import resolve

SPLITS = st.sampled_from(["iid", "column:ward"]) | st.floats(-320, 8).map(
    lambda power: f"dirichlet:{10**power}"
)


def timed(rows=1200):
    rng = np.random.default_rng(0)
    connection = rng.integers(rows // 3, size=rows)
    return flows(rows).with_columns(
        ts=pl.Series(connection * 10 + rng.random(rows)),
        uid=pl.Series(connection).cast(str),
        src_ip=pl.Series([f"10.0.0.{n % 5}" for n in connection]),
        ward=pl.Series(connection % 4),
        Label=pl.Series(np.array(["Benign", "Flood", "Scan"])[connection % 3]),
    )


def dealt(frame, **settings):
    table = read(frame, **settings)
    partition = deal(table, table.labels, resolve(settings))
    return table, partition, [partition.test, *(part for site in partition.sites.values() for part in site)]


def place_of(places):
    return np.repeat(np.arange(len(places)), list(map(len, places)))[np.concatenate(places).argsort()]


@given(
    SPLITS,
    st.integers(1, 30),
    st.integers(0, 99),
    st.sampled_from([1, 3]),
    st.booleans(),
    st.sampled_from(["80/10/10", "100/0/0", "1/49/50"]),
)
def test_every_row_lands_in_exactly_one_place(split, sites, seed, window, with_times, site_split):
    frame = timed() if with_times else timed().drop("ts")
    _, partition, places = dealt(
        frame, split=split, sites=sites, seed=seed, window=window, site_split=site_split
    )
    assert np.sort(np.concatenate(places)).tolist() == list(range(1200))
    assert len(partition.sites) == (4 if split == "column:ward" else sites)
    assert all(len(train) for train, _, _ in partition.sites.values())
    place = place_of(places)
    if window > 1:
        assert (place[partition.previous] == place).all()
    if with_times:
        assert (
            frame.with_columns(place=place).group_by("uid").agg(pl.col("place").n_unique())["place"].max()
            == 1
        )


def test_each_class_is_split_in_the_stated_shares():
    table, partition, _ = dealt(flows(10_000), split="iid", sites=4)
    counts = np.bincount(table.labels.index)
    np.testing.assert_allclose(np.bincount(table.labels.index[partition.test]), 0.2 * counts, atol=1)
    for site in partition.sites.values():
        for rows, share in zip(site, (0.8, 0.1, 0.1), strict=True):
            np.testing.assert_allclose(
                np.bincount(table.labels.index[rows]), 0.8 / 4 * share * counts, atol=2
            )


@pytest.mark.parametrize("alpha", [0.05, 0.5, 20])
def test_shares_have_the_variance_of_a_dirichlet_distribution(alpha):
    rng = np.random.default_rng(0)
    shares = np.array([dirichlet(alpha, 5, rng) for _ in range(4000)])
    assert shares.var() == pytest.approx(0.2 * 0.8 / (5 * alpha + 1), rel=0.05)


def test_a_class_with_three_rows_is_trained_on_and_tested():
    frame = pl.concat([flows(500), flows(3).with_columns(Label=pl.lit("Rare"))])
    _, partition, _ = dealt(frame)
    assert (partition.training >= 500).sum() == 2
    assert (partition.test >= 500).sum() == 1


def test_with_times_each_class_is_tested_on_later_traffic():
    table, partition, _ = dealt(timed(), sites=3)
    times, labels = table.order.times, table.labels.index
    for label in range(3):
        for earlier, later in [
            (partition.training, partition.test),
            *((train, test) for train, _, test in partition.sites.values()),
        ]:
            assert times[earlier][labels[earlier] == label].max(initial=-1) < times[later][
                labels[later] == label
            ].min(initial=1e9)


def test_a_window_follows_one_host_or_else_the_file():
    frame = timed().drop("ts")
    previous, rows = dealt(frame, window=4, sites=3)[1].previous, np.arange(1200)
    before = frame.with_row_index().select(pl.col("index").shift().over("src_ip")).to_series().to_numpy()
    assert (previous == before)[previous != rows].all()
    assert np.mean(previous != rows) > 0.9
    assert set(rows - dealt(frame.drop("src_ip"), window=4, sites=3)[1].previous) == {0, 1}


def test_sites_by_column_and_by_file_hold_their_own_rows(tmp_path):
    frame = timed().drop("ts").with_columns(ward=pl.format("ward {}", pl.col("ward") * 4))
    table, partition, _ = dealt(frame, split="column:Ward")
    assert list(partition.sites) == ["ward 0", "ward 4", "ward 8", "ward 12"]
    assert set(frame["ward"][np.concatenate(partition.sites["ward 8"])]) == {"ward 8"}
    assert "ward" not in table.cells.columns
    for name in ("north", "south"):
        flows(100).write_csv(tmp_path / f"{name}.csv")
    assert np.concatenate(dealt(tmp_path, split="file")[1].sites["south"]).min() >= 100


def test_more_sites_than_rows_is_refused():
    with pytest.raises(FedsentryError, match="30 sites, but only 20 rows"):
        dealt(flows(25), sites=30)
