import numpy as np
import polars as pl
import pytest

import fedsentry
from fedsentry.detection import drift
from fedsentry.detection.fit import cells_for
from fedsentry.features.profile import profiles_of
from fedsentry.traffic.part import keyed


def watcher_for(card):
    return drift.Drift(card.encoder, profiles_of(card.encoder, card.baseline))


def feed(watcher, card, rows):
    for part in keyed(rows).iter_slices(20_000):
        cells = cells_for(card.encoder, part)
        watcher.add(cells, card.encoder.pack(cells), part.columns)
    return {each.column: each.problem for each in watcher.findings}


def problems(run, rows):
    card = fedsentry.load(run).card
    return feed(watcher_for(card), card, rows)


def flooded(ordinary, flood, times):
    repeated = flood.sample(times * len(ordinary), with_replacement=True, seed=0)
    return pl.concat([ordinary, repeated]).sample(fraction=1, shuffle=True, seed=0)


@pytest.fixture(scope="module")
def unseen(wards, tmp_path_factory):
    path = tmp_path_factory.mktemp("unseen") / "flows.parquet"
    fedsentry.write_flows(wards / "unseen.pcap", path, rules=wards / "rules.toml")
    return pl.read_parquet(path)


@pytest.mark.parametrize(
    ("change", "problem"),
    [
        (pl.col("duration") * 1000, "large"),
        (pl.col("duration") / 1000, "small"),
        (pl.col("orig_ip_bytes") / 1024, "small"),
        (pl.col("orig_ip_bytes") * 0, "zero"),
        (pl.lit(None).alias("orig_bytes"), "empty"),
        (pl.lit(None).alias("conn_state"), "empty"),
        (pl.lit(None).alias("ctx_orig_flows"), "empty"),
        (pl.when(pl.int_range(pl.len()) % 5 == 0).then("orig_pkts"), "empty"),
        (pl.col("conn_state").rank("dense"), "unknown"),
        (pl.format("{} ms", "duration").alias("duration"), "unknown"),
    ],
    ids=str,
)
def test_a_broken_column_is_named_and_no_other(ward_run, unseen, change, problem):
    for rows in (unseen, unseen.filter(label="benign")):
        assert problems(ward_run, rows.with_columns(change)) == {change.meta.output_name(): problem}


def test_times_in_milliseconds_show_even_to_a_model_of_few_rows(small_run, faults):
    rows = pl.read_csv(faults / "small.csv")
    assert problems(small_run, rows) == {}
    in_milliseconds = rows.with_columns(pl.col("duration", "iat_mean") * 1000)
    assert problems(small_run, in_milliseconds) == {"duration": "large", "iat_mean": "large"}


def test_a_model_without_bins_judges_by_its_deviations(unseen, tmp_path):
    run = fedsentry.train(unseen, tmp_path, recipe="plain", sites=2, rounds=1)
    assert problems(run, unseen) == {}
    assert problems(run, unseen.with_columns(pl.col("orig_ip_bytes") * 1000)) == {"orig_ip_bytes": "large"}


def test_ordinary_traffic_with_a_flood_in_it_sets_nothing_off(ward_run, unseen):
    benign = unseen.filter(label="benign")
    known = unseen.filter(label="syn_flood")
    sizes = pl.Series(np.random.default_rng(0).integers(10**6, 10**8, len(known)))
    # Far larger than anything in training, in its own columns and in its context, and with gaps.
    unknown = known.with_columns(
        pl.col("^ctx_.*_flows$") * 1000,
        pl.col("orig_bytes").replace(0, None),
        orig_ip_bytes=sizes,
        orig_pkts=sizes // 1000,
    )
    assert problems(ward_run, benign) == {}
    for flood in (known, unknown):
        assert problems(ward_run, flooded(benign, flood, 100)) == {}
        assert problems(ward_run, pl.concat([benign, *[flood] * 50])) == {}


def test_a_few_rows_are_not_judged(ward_run, unseen):
    assert problems(ward_run, unseen.head(5).with_columns(pl.col("duration") * 1e6, resp_pkts=0)) == {}


def test_a_column_that_breaks_after_months_is_named_and_cleared_when_mended(ward_run, unseen, monkeypatch):
    card = fedsentry.load(ward_run).card
    watcher = watcher_for(card)
    broken = unseen.with_columns(pl.col("duration") * 1000)
    assert feed(watcher, card, unseen) == feed(watcher, card, broken) == {}
    monkeypatch.setattr(drift, "STRETCH_SECONDS", 0)
    feed(watcher, card, unseen)
    assert feed(watcher, card, broken) == {"duration": "large"}
    assert feed(watcher, card, unseen.head(1)) == {"duration": "large"}
    assert feed(watcher, card, unseen) == {}


def test_a_column_that_a_later_header_lacks_is_named_at_once(ward_run, unseen):
    card = fedsentry.load(ward_run).card
    watcher = watcher_for(card)
    feed(watcher, card, unseen)
    assert feed(watcher, card, unseen.head(5).drop("duration")) == {"duration": "empty"}


def test_real_floods_that_the_model_never_saw_set_nothing_off_and_a_unit_does(data, tmp_path):
    rows = pl.read_csv(data / "ciciomt2024/sample-39col.csv.gz", infer_schema_length=None)
    label = pl.col("attack_type").str
    run = fedsentry.train(rows.filter(~label.contains("DoS")), tmp_path, sites=2, rounds=1, epochs=1)
    benign = rows.filter(label.contains("Benign"))
    for flood in ("DDoS-ICMP", "DDoS-SYN", "DoS-UDP", "MQTT-DDoS-Connect"):
        assert problems(run, flooded(benign, rows.filter(label.contains(flood)), 19)) == {}
    assert problems(run, benign.with_columns(pl.col("IAT") * 1000)) == {"iat": "large"}
