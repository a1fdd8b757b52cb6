import io

import jax
import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from samples import flows

import fedsentry
from fedsentry import FedsentryError
from fedsentry.features.encoder import expand
from fedsentry.flows import blocks
from fedsentry.traffic.cells import Cells
from fedsentry.traffic.part import keyed
from fedsentry.training.alarms import EDGES, count_scores, rates_at, threshold_for
from fedsentry.training.kernel import kernel_for


def test_columns_are_matched_by_name_in_any_order_and_case(trained):
    detector, rows = fedsentry.load(trained), flows(300, seed=5)
    shuffled = rows.select(reversed(rows.columns)).rename(str.upper).with_columns(extra=1)
    found = detector.predict(shuffled)
    assert found.equals(detector.predict(rows))
    assert (found["prediction"] == rows["Label"]).mean() > 0.9
    benign = detector.predict_proba(rows)[:, detector.classes.index("Benign")]
    np.testing.assert_allclose(found["score"], 1 - benign, atol=1e-6)


def test_input_without_the_models_columns_is_refused_naming_them(trained, wards):
    with pytest.raises(FedsentryError, match="lacks 2 of the model's columns: bytes, proto"):
        fedsentry.load(trained).predict(flows().drop("Bytes", "Proto"))
    with pytest.raises(FedsentryError, match=r"bytes, packets\. To score captures"):
        fedsentry.load(trained).predict(wards / "quiet.pcap")


@pytest.mark.parametrize("window", [1, 4])
def test_a_capture_scores_alike_whole_in_chunks_and_as_a_flow_file(wards, window, tmp_path, monkeypatch):
    settings = {"rules": wards / "rules.toml", "split": "file", "rounds": 2, "window": window}
    detector = fedsentry.load(fedsentry.train(wards / "train", tmp_path / "run", **settings))
    whole = detector.predict_proba(wards / "unseen.pcap")
    for name in ("flows.csv", "flows.parquet"):
        fedsentry.write_flows(wards / "unseen.pcap", tmp_path / name)
        np.testing.assert_allclose(detector.predict_proba(tmp_path / name), whole, atol=1e-5)
    monkeypatch.setattr(blocks, "BLOCK_BYTES", 60_000)
    np.testing.assert_array_equal(
        detector.predict_proba(io.BytesIO((wards / "unseen.pcap").read_bytes())), whole
    )
    np.testing.assert_allclose(detector.predict_proba(tmp_path / "flows.csv"), whole, atol=1e-5)


def test_slices_and_whole_connections_never_mix(ward_run, wards, tmp_path):
    fedsentry.write_flows(
        wards / "unseen.pcap", tmp_path / "whole.csv", active_timeout=0, rules=wards / "rules.toml"
    )
    fedsentry.write_flows(wards / "quiet.pcap", tmp_path / "sliced.csv", rules=wards / "rules.toml")
    with pytest.raises(FedsentryError, match=r"whole connections and .* slices of 10 s"):
        fedsentry.load(ward_run).predict(tmp_path / "whole.csv")
    with pytest.raises(FedsentryError, match="do not mix"):
        fedsentry.inspect([tmp_path / "whole.csv", tmp_path / "sliced.csv"])


def test_a_site_with_zeek_and_one_with_captures_train_on_the_fields_they_share(data, tmp_path):
    sites = {
        "zeek": data / "zeek/iot23-conn.log.labeled.gz",
        "capture": data / "captures/labelled/slowite_mqttset.pcap",
    }
    detector = fedsentry.load(fedsentry.train(sites, tmp_path, rounds=2, label_by_name=True))
    assert detector.card.active_timeout == 0
    assert {"orig_pkts", "ctx_orig_flows"} <= set(detector.card.encoder.columns)
    assert not {"history", "syn_pkts"} & set(detector.card.encoder.columns)
    assert len(detector.predict(data / "zeek/conn.json.log")) == 50
    assert len(detector.predict(sites["capture"])) == 1024


def test_explanations_add_up_to_the_score_and_match_a_fine_riemann_sum(trained):
    detector, rows = fedsentry.load(trained), flows(40, seed=3)
    card, parts = detector.card, detector.explain(rows).to_numpy()
    np.testing.assert_allclose(parts.sum(axis=1), detector.predict(rows)["score"], atol=1e-4)

    network = kernel_for(card.model, card.shape).network
    x = np.asarray(
        expand(
            jax.numpy.asarray(card.encoder.pack(Cells.of(keyed(rows), card.encoder.columns))),
            card.encoder.inputs,
        )
    )
    baseline = np.array(card.baseline, np.float32)

    def log_odds(points):
        logs = jax.nn.log_softmax(network.apply(detector.weights, points[:, None], None))
        return (jax.nn.logsumexp(logs[:, 1:], axis=1) - logs[:, 0]).sum()

    path = baseline + np.linspace(0.001, 0.999, 500)[:, None, None] * (x - baseline)
    gradients = np.asarray(jax.grad(log_odds)(path.reshape(-1, x.shape[1]))).reshape(path.shape)
    expected = (gradients.mean(axis=0) * (x - baseline)) @ card.encoder.owners
    attacks = parts.sum(axis=1) > 0.9
    shares = [each[attacks] / each[attacks].sum(axis=1, keepdims=True) for each in (parts[:, 1:], expected)]
    assert attacks.sum() > 10
    np.testing.assert_allclose(*shares, atol=0.01)


def test_importance_finds_the_column_that_decides(tmp_path):
    rng = np.random.default_rng(0)
    frame = pl.DataFrame(rng.random((2000, 3)), ["a", "b", "c"])
    frame = frame.with_columns(
        label=pl.when(pl.col("b") > 0.6).then(pl.lit("attack")).otherwise(pl.lit("normal"))
    )
    importance = fedsentry.train(frame, tmp_path, sites=2, rounds=4).summary["importance"]
    assert next(iter(importance)) == "b"
    assert importance["b"] > 0.6
    assert sum(importance.values()) == pytest.approx(1)


@given(st.integers(0, 10**6), st.sampled_from([0, 0.01, 0.1, 0.5]))
def test_the_threshold_keeps_the_budget_and_no_lower_one_catches_more(seed, budget):
    rng = np.random.default_rng(seed)
    attack = np.r_[False, True, rng.random(400) < 0.5]
    scores = (1 / (1 + np.exp(-rng.normal(rng.normal(0, 2) + 3 * attack, 2)))).astype(np.float32)
    counts = count_scores(scores, attack)
    threshold = threshold_for(counts, budget)
    rates = rates_at(counts, threshold)
    assert rates["false_alarm_rate"] == np.mean(scores[~attack] >= threshold) <= budget
    allowed = [edge for edge in EDGES if np.mean(scores[~attack] >= edge) <= budget]
    assert rates["recall"] == np.mean(scores[attack] >= threshold) == np.mean(scores[attack] >= allowed[0])


def test_the_run_stores_its_threshold_and_reports_recall_at_it(tmp_path):
    test = flows(2000, seed=1)
    run = fedsentry.train(flows(6000), tmp_path, test=test, sites=3, rounds=3, false_alarms=0.002)
    alerting, alerts = run.summary["alerting"], fedsentry.load(run).predict(test)["alert"]
    assert alerting["threshold"] == fedsentry.load(run).card.threshold > 0.5
    assert alerting["validation"]["false_alarm_rate"] <= 0.002
    assert alerting["test"]["recall"] == pytest.approx(alerts.filter(test["Label"] != "Benign").mean())


def test_calibration_spends_the_budget_on_a_sites_own_traffic(trained, tmp_path):
    own = flows(4000, seed=2).filter(Label="Benign").with_columns(pl.col("Duration") * 3)
    before = fedsentry.load(trained)
    before.calibrated(own, 0.02).save(tmp_path / "own.safetensors")
    after = fedsentry.load(tmp_path / "own.safetensors").predict(own)
    assert before.predict(own)["alert"].mean() > 0.04
    assert 0.015 < after["alert"].mean() <= 0.02
    assert after["prediction"].equals(before.predict(own)["prediction"])


def test_without_a_benign_class_there_is_no_score_and_no_alert(tmp_path):
    rows = flows().filter(pl.col("Label") != "Benign")
    detector = fedsentry.load(fedsentry.train(rows, tmp_path, sites=2, rounds=1))
    assert detector.predict(rows)["score"].null_count() == len(rows)
    with pytest.raises(FedsentryError, match="no benign class"):
        next(detector.alerts(rows))


def test_going_on_from_a_model_keeps_its_weights_and_learns_a_new_class(tmp_path):
    rows, test = flows(3000), flows(500, seed=4)
    first = fedsentry.train(
        rows.filter(pl.col("Label") != "Flood"), tmp_path / "a", sites=3, rounds=4, hidden=16
    )
    still = fedsentry.train(rows, tmp_path / "b", sites=3, rounds=1, lr=1e-12, start_from=first)
    old, same = (fedsentry.load(each).predict_proba(test) for each in (first, still))
    np.testing.assert_allclose(same[:, [0, 2]] / same[:, [0, 2]].sum(axis=1, keepdims=True), old, atol=1e-4)

    new = fedsentry.train(
        rows.filter(pl.col("Label") != "Scan"), tmp_path / "c", sites=3, rounds=4, start_from=first
    )
    assert fedsentry.load(new).classes == ("Benign", "Flood", "Scan")
    assert new.summary["test"]["per_class"]["Flood"]["f1"] > 0.9
    assert any("no rows of Scan, so nothing" in each for each in new.summary["warnings"])
    with pytest.raises(FedsentryError, match="hidden = 16"):
        fedsentry.train(rows, tmp_path / "d", start_from=first, hidden=8)
    with pytest.raises(FedsentryError, match="lacks bytes"):
        fedsentry.train(rows.drop("Bytes"), tmp_path / "e", start_from=first)
