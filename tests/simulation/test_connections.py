"""No guessed column wrecks a split, and true connections stay whole."""

import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from samples import read

import fedsentry
from fedsentry.simulation.splits import deal
from fedsentry.training.recipes import resolve

ROW = pl.int_range(1500)
ENDS = {"src_ip": pl.lit("0.0.0.0"), "src_port": 0, "dst_ip": pl.lit("0.0.0.0"), "dst_port": 0}
SLICES = {"flow_kind": pl.lit("slice"), "active_timeout": 10}


def packets(**columns):
    """Five classes of 300 rows, one after another, a second apart."""
    kind = np.arange(1500) // 300
    frame = pl.DataFrame(
        {
            "size": np.random.default_rng(0).normal(kind, 0.2).round(2),
            "label": np.array(["Normal", "DDoS_TCP", "Password", "XSS", "DDoS_UDP"])[kind],
        }
    )
    return frame.with_columns(ts=ROW).with_columns(**columns)


def dealt(frame, **settings):
    settings = {"sites": 3} | settings
    table = read(frame, **settings)
    partition = deal(table, table.labels, resolve(settings))
    return partition, np.bincount(table.labels.index[partition.test], minlength=5).tolist()


def parted(partition, ids):
    """The ids that are in more than one place."""
    places = [partition.test, *(part for site in partition.sites.values() for part in site)]
    seen = np.concatenate([np.unique(np.asarray(ids)[rows]) for rows in places])
    return {each for each, count in zip(*np.unique(seen, return_counts=True), strict=True) if count > 1}


PLACEHOLDER = {"udp.stream": pl.when(ROW < 1200).then(0).otherwise(ROW)}
WRECKERS = {
    "placeholder": PLACEHOLDER,
    "unreadable times": PLACEHOLDER | {"ts": pl.format(" 2021 10:00:{} ", ROW)},
    "constant": {"flow_id": pl.lit("-")},
    "one for each class": {"session_id": ROW // 300},
    "reused": {"flow_id": ROW % 7},
    "masked ends": ENDS,
    "overwritten in our own slices": SLICES | ENDS | {"uid": pl.lit("x"), "src_port": ROW},
    "constant time": {"ts": 0, "uid": ROW % 7},
}


@pytest.mark.parametrize("wrecker", WRECKERS)
def test_a_placeholder_or_a_reused_id_leaves_each_class_its_latest_fifth(wrecker):
    partition, _ = dealt(packets(**WRECKERS[wrecker]))
    assert partition.test.tolist() == [row for row in range(1500) if row % 300 >= 240]
    assert len(partition.sites) == 3


def test_the_run_says_which_column_it_did_not_believe_and_learns_every_class(tmp_path):
    summary = fedsentry.train(packets(**PLACEHOLDER), tmp_path, sites=3, rounds=5, model="linear").summary
    assert summary["test"]["macro_f1"] > 0.8
    said = "1,200 rows of DDoS_TCP, Normal, Password, XSS share so few values of udp.stream"
    assert said in "".join(summary["warnings"])


def test_a_constant_time_is_named():
    assert read(packets(ts=0)).notes == ["Every row has the same time, so row order stands in for time."]


def test_true_connections_stay_whole_beside_a_placeholder():
    frame = packets(uid=pl.when(ROW % 300 < 42).then(ROW // 7).otherwise(-1 - ROW // 300))
    partition, counts = dealt(frame)
    assert counts == [60] * 5
    assert parted(partition, frame["uid"]) == {-1, -2, -3, -4, -5}


def test_ids_that_start_again_in_each_file_still_keep_their_connections_whole(tmp_path):
    frame = packets(ts=ROW % 300, **{"tcp.stream": ROW % 300 // 7})
    for n, file in enumerate(frame.iter_slices(300)):
        file.write_csv(tmp_path / f"{n}.csv")
    table = read(tmp_path)
    at_a_site = deal(table, table.labels, resolve({"split": "file"}), one_site="own")
    for partition in (dealt(tmp_path)[0], at_a_site):
        assert parted(partition, frame["tcp.stream"] + 100 * (np.arange(1500) // 300)) == set()
        assert (len(partition.test), partition.notes) == (5 * 62, ())


def test_a_few_long_connections_stay_whole_unless_a_site_would_get_nothing():
    frame = packets(uid=ROW // 100)
    partition, counts = dealt(frame)
    assert (parted(partition, frame["uid"]), counts, partition.notes) == (set(), [100] * 5, ())
    partition, counts = dealt(frame, sites=20)
    assert (len(partition.sites), counts, len(partition.notes)) == (20, [60] * 5, 1)


def test_a_site_whose_ids_are_all_one_still_has_rows_to_score_on():
    frame = packets(ward=ROW % 10 == 0, uid=pl.when(ROW % 10 == 0).then(-1 - ROW // 300).otherwise(ROW))
    partition, _ = dealt(frame, split="column:ward", test_share=0)
    assert [len(part) for part in partition.sites["true"]] == [120, 15, 15]


def test_slices_of_a_capture_are_never_parted_and_the_cost_is_named():
    frame = packets(uid=pl.when(ROW < 300).then(ROW // 150).otherwise(ROW), **SLICES)
    assert parted(dealt(frame)[0], frame["uid"]) == set()
    assert "far from 20% for Normal (0%)" in "".join(fedsentry.inspect(frame, sites=3)["warnings"])


def test_a_dropped_column_is_not_guessed_from():
    frame = packets(uid=ROW // 50, src_ip=pl.lit("10.0.0.1"))
    assert read(frame, drop="uid").order.connections is None
    assert read(frame, drop="src_ip").order.hosts is None
    assert read(frame, drop="ts").order.times is None
    assert parted(dealt(frame, drop="ts")[0], frame["uid"]) == set()


def test_connections_as_written_are_never_cut():
    assert dealt(packets(**PLACEHOLDER), as_written=True)[1] == [0, 60, 0, 0, 0]


@given(st.integers(1, 2000), st.integers(1, 400), st.floats(0, 1), st.integers(1, 30), st.booleans())
def test_whatever_the_ids_each_class_is_tested_and_each_site_trains(ids, run, blanked, sites, shuffled):
    rng = np.random.default_rng(ids)
    uid = np.where(rng.random(1500) < blanked, -1, np.arange(1500) // run % ids)
    frame = packets(uid=pl.Series(uid), **({"ts": pl.Series(rng.permutation(1500))} if shuffled else {}))
    partition, counts = dealt(frame, sites=sites)
    assert all(28 <= count <= 122 for count in counts)
    assert sum(len(train) > 0 for train, _, _ in partition.sites.values()) == sites


@pytest.mark.parametrize("path", ["captures/labelled", "zeek/iot23-conn.log.labeled.gz"])
def test_no_connection_of_real_traffic_is_cut(data, path):
    table = read(data / path)
    partition = deal(table, table.labels, resolve({}))
    assert (parted(partition, table.order.connections), partition.notes) == (set(), ())
