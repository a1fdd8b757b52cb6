from collections import Counter
from datetime import datetime

import numpy as np
import polars as pl
import pytest
from samples import flows

import fedsentry
from fedsentry.detection import alerts as grouping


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
