from collections import Counter
from datetime import datetime

import numpy as np
import polars as pl
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st
from samples import flows

import fedsentry
from fedsentry.detection import alerts as grouping
from fedsentry.detection import groups
from fedsentry.traffic import sources


def about(alert, name):
    return alert["alert"]["metadata"][name][0]


def counts(alerts):
    return [int(about(alert, "count")) for alert in alerts]


@pytest.fixture(scope="module")
def detector(trained):
    return fedsentry.load(trained)


def attack(rows, **columns):
    """One sure attack row, repeated."""
    row = {"Duration": 40.0, "Packets": 4, "Bytes": 120, "Proto": "tcp", "ts": 1_700_000_000.25}
    row |= {"src_ip": "128.232.110.120", "src_port": 34855, "dst_ip": "66.35.250.204", "dst_port": 80}
    return (
        pl.DataFrame({"n": range(rows)})
        .with_columns(**{name: pl.lit(value) for name, value in row.items()})
        .with_columns(**columns)
    )


def test_an_alert_has_suricatas_shape_and_says_why(detector):
    (alert,) = detector.alerts(attack(1))
    inner = alert.pop("alert")
    assert alert == {
        "timestamp": "2023-11-14T22:13:20.250000+0000",
        "event_type": "alert",
        "src_ip": "128.232.110.120",
        "src_port": 34855,
        "dest_ip": "66.35.250.204",
        "dest_port": 80,
        "proto": "TCP",
        "community_id": "1:LQU9qZlK+B5F3KDmev6m5PMibrg=",
    }
    assert {"signature", "signature_id", "category", "severity", "action"} <= set(inner)
    metadata = inner["metadata"]
    assert all(isinstance(value, str) for values in metadata.values() for value in values)
    assert metadata["class"] == ["Scan"]
    assert {"Duration=40", "Bytes=120"} <= {reason.split()[0] for reason in metadata["reasons"]}
    parts = [
        each.split("(")[-1].rstrip(")")
        for name in ("reasons", "other_columns", "baseline_score")
        for each in metadata[name]
    ]
    assert sum(map(float, parts)) == pytest.approx(float(metadata["score"][0]), abs=5e-4)


def test_a_group_alerts_at_once_and_then_counts_every_five_minutes(detector):
    alerts = list(detector.alerts(attack(700, ts=1.7e9 + pl.col("n"))))
    assert counts(alerts) == [1, 299, 1, 299, 1, 99]
    times = [datetime.fromisoformat(alert["timestamp"]).timestamp() - 1.7e9 for alert in alerts]
    assert times == [0, 299, 300, 599, 600, 699]


def test_many_sources_are_grouped_by_target_and_spoofing_both_ends_cannot_flood(detector):
    address = pl.format("10.0.{}.{}", pl.col("n") // 256, pl.col("n") % 256)
    alerts = list(detector.alerts(attack(5000, src_ip=address)))
    assert [about(alert, "grouped_by") for alert in alerts] == ["source"] * 3 + ["target"] * 2
    assert counts(alerts) == [1, 1, 1, 1, 4996]
    alerts = list(detector.alerts(attack(5000, src_ip=address, dst_ip=address)))
    assert len(alerts) == grouping.MOST_GROUPS + 2
    assert sum(counts(alerts)) == 5000


def test_a_table_without_addresses_is_grouped_by_class(detector):
    rows = flows(500, seed=7)
    alerts = list(detector.alerts(rows))
    assert Counter(about(alert, "class") for alert in alerts) == {"Flood": 2, "Scan": 2}
    assert (
        sum(counts(alerts))
        == detector.predict(rows)["alert"].sum()
        == len(list(detector.alerts(rows, grouped=False)))
    )
    assert not any("src_ip" in alert for alert in alerts)


def test_an_unseen_capture_alerts_on_its_attackers(ward_run, wards):
    detector = fedsentry.load(ward_run)
    found = Counter()
    for alert in detector.alerts(wards / "unseen.pcap"):
        found[about(alert, "class"), alert["src_ip"].removeprefix("10.20.0.")[:3]] += counts([alert])[0]
    assert {key for key, rows in found.items() if rows > 20} == {("port_scan", "201"), ("syn_flood", "198")}
    assert np.mean(detector.predict(wards / "quiet.pcap")["alert"].to_numpy()) < 0.01


def test_slowite_makes_a_handful_of_alerts_and_benign_traffic_next_to_none(data, tmp_path):
    captures = data / "captures/labelled"
    run = fedsentry.train(captures, tmp_path, task="binary")
    assert run.summary["test"]["macro_f1"] >= 0.95
    assert all(site["rounds"]["rejected"] <= 2 for site in run.summary["sites"].values())
    assert not {"ts", "uid", "id_orig_h", "id_resp_h", "id_orig_p", "orig_l2_addr"} & set(
        fedsentry.load(run).card.encoder.columns
    )
    slowite = list(fedsentry.load(run).alerts(captures / "slowite_mqttset.pcap"))
    assert len(slowite) <= 6
    assert sum(counts(slowite)) >= 1000
    assert len(list(fedsentry.load(run).alerts(next(captures.glob("benign*"))))) <= 2


def metadata(alert):
    return alert["alert"]["metadata"]


def test_a_groups_alert_names_its_main_victim_and_not_its_first_flow(detector):
    later = pl.col("n") > 2
    rows = attack(
        200,
        ts=1.7e9 + pl.col("n"),
        dst_ip=pl.when(later).then(pl.lit("192.0.2.9")).otherwise(pl.lit("192.0.2.1")),
        dst_port=pl.when(later).then(80).otherwise(6667),
        Duration=pl.when(later).then(40.0).otherwise(9.0),
    )
    first, whole = detector.alerts(rows)
    scores = detector.predict(rows)["score"]
    assert (first["dest_ip"], whole["dest_ip"], whole["dest_port"]) == ("192.0.2.1", "192.0.2.9", 80)
    assert scores[0] < scores.max() - 0.001
    expected = {
        "rows": ["200"],
        "count": ["199"],
        "targets": ["192.0.2.9", "192.0.2.1"],
        "target_rows": ["197", "3"],
        "target_count": ["2"],
        "ports": ["80", "6667"],
        "sources": ["128.232.110.120"],
        "since": ["2023-11-14T22:13:20.000000+0000"],
        "until": ["2023-11-14T22:16:39.000000+0000"],
        "highest_score": [f"{scores.max():.4f}"],
    }
    assert {name: metadata(whole)[name] for name in expected} == expected
    assert "Duration=40" in {reason.split()[0] for reason in metadata(whole)["reasons"]}


@settings(max_examples=8)
@example(208107, 7)
@given(st.integers(0, 10**6), st.sampled_from([7, 64]))
def test_alerts_do_not_depend_on_the_chunks_and_name_every_flagged_target(detector, seed, rows_a_chunk):
    rng = np.random.default_rng(seed)
    rows = flows(150, seed).with_columns(
        ts=1.7e9 + np.sort(rng.random(150)) * 900,
        src_ip=pl.format("10.0.0.{}", pl.Series(rng.integers(6, size=150))),
        dst_ip=pl.format("10.0.1.{}", pl.Series(rng.zipf(2, 150))),
        dst_port=rng.integers(3, size=150),
    )
    whole = list(detector.alerts(rows))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(sources, "_ROWS_A_CHUNK", rows_a_chunk)
        assert list(detector.alerts(rows)) == whole
    named = Counter()
    for alert in whole:
        if "targets" in metadata(alert):
            named.update(
                dict(zip(metadata(alert)["targets"], map(int, metadata(alert)["target_rows"]), strict=True))
            )
    flagged = Counter(rows.filter(detector.predict(rows)["alert"])["dst_ip"])
    lone_rows = sum(counts(whole)) - named.total()
    assert sum(counts(whole)) == flagged.total()
    assert named <= flagged
    assert lone_rows == len(whole) - 2 * sum("targets" in metadata(alert) for alert in whole)
    assert {*named, *(alert["dest_ip"] for alert in whole)} == set(flagged)


def test_a_wide_scan_names_its_busiest_targets_and_counts_the_rest_in_bounded_memory(detector, monkeypatch):
    monkeypatch.setattr(groups, "MOST_COUNTED", 1000)
    monkeypatch.setattr(sources, "_ROWS_A_CHUNK", 700)
    swept = pl.format("10.0.{}.{}", pl.col("n") // 256, pl.col("n") % 256)
    target = pl.when(pl.col("n") % 20 == 19).then(pl.lit("192.0.2.9")).otherwise(swept)
    _, whole = detector.alerts(attack(5000, dst_ip=target))
    assert len(metadata(whole)["targets"]) == 256
    assert (whole["dest_ip"], about(whole, "target_rows"), about(whole, "target_count")) == (
        "192.0.2.9",
        "250",
        "1000",
    )


def test_a_window_model_explains_a_kept_row_as_it_would_at_once(tmp_path):
    detector = fedsentry.load(fedsentry.train(flows(), tmp_path, sites=2, rounds=2, window=3))
    rows = flows(60, seed=1).with_columns(ts=1.7e9)
    whole = list(detector.alerts(rows))
    alone = [metadata(alert)["reasons"] for alert in detector.alerts(rows, grouped=False)]
    assert any("rows" in metadata(alert) for alert in whole)
    assert all(metadata(alert)["reasons"] in alone for alert in whole)


@pytest.mark.parametrize(
    ("source", "ports", "expected"),
    [
        ("192.0.2.1", (8, 0), {"proto": "ICMP", "icmp_type": 8, "icmp_code": 0}),
        ("192.0.2.1", (0, 8), {"proto": "ICMP", "icmp_type": 0, "icmp_code": 0}),
        ("192.0.2.1", (3, 13), {"proto": "ICMP", "icmp_type": 3, "icmp_code": 13}),
        ("2001:db8::1", (128, 129), {"proto": "IPv6-ICMP", "icmp_type": 128, "icmp_code": 0}),
    ],
)
def test_icmp_has_suricatas_fields_and_no_ports(detector, source, ports, expected):
    ends = {"id.orig_h": source, "id.orig_p": ports[0], "id.resp_h": source, "id.resp_p": ports[1]}
    row = {"Duration": 400.0, "Packets": 4, "Bytes": 60, "Proto": "icmp", "uid": "CHhAvVGS1DHFjwGM9"}
    (alert,) = detector.alerts(pl.DataFrame(row | ends))
    assert {name: alert[name] for name in expected} == expected
    assert not {"src_port", "dest_port", "flow_id"} & set(alert)
    assert about(alert, "uid") == "CHhAvVGS1DHFjwGM9"


def test_suricatas_flow_id_stays_a_number(detector):
    (alert,) = detector.alerts(attack(1, uid=pl.lit("1805461738637437")))
    assert alert["flow_id"] == 1805461738637437


def test_every_main_target_of_the_iot23_log_is_named(data, tmp_path):
    log = data / "zeek/iot23-conn.log.labeled.gz"
    detector = fedsentry.load(fedsentry.train(log, tmp_path, task="binary", sites=4, rounds=3, epochs=1))
    fedsentry.write_flows(log, tmp_path / "flows.parquet")
    flagged = Counter(
        pl.read_parquet(tmp_path / "flows.parquet").filter(detector.predict(log)["alert"])["id.resp_h"]
    )
    main = {target for target, rows in flagged.items() if rows >= 0.05 * flagged.total()}
    assert "123.59.209.185" in main
    assert main <= {alert["dest_ip"] for alert in detector.alerts(log)}
