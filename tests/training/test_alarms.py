"""The threshold, and what a run says of the attacks that it catches and misses."""

import re

import numpy as np
import polars as pl
import pytest
from console.mocks import Read
from hypothesis import given
from hypothesis import strategies as st
from samples import flows, read

import fedsentry
from fedsentry.cli.views import show_summary
from fedsentry.deployment import vetting
from fedsentry.runs.folder import RunFolder
from fedsentry.settings import Settings
from fedsentry.simulation.splits import deal
from fedsentry.training.alarms import EDGES, alerts_at, count_scores, tenths, threshold_after, threshold_for
from fedsentry.training.misses import Evidence, missed_attacks
from fedsentry.training.protocol import Plan, Review
from fedsentry.training.recipes import resolve


def counts(*lines):
    """Each line is a dict from a score to its rows."""
    scores = np.array([score for line in lines for score, rows in line.items() for _ in range(rows)], "f4")
    places = np.arange(len(lines)).repeat([sum(line.values()) for line in lines])
    return count_scores(scores, places, len(lines))


def assert_counts_are_detects(run, test, labels):
    """`labels` are the classes of the rows of `test`."""
    alerts = fedsentry.load(run).predict(test)["alert"]
    found = run.summary["alerting"]["test"]
    text = Read((run.path / "report.html").read_text()).text
    assert found["per_class"].keys() == set(run.summary["classes"]) - set(run.summary["benign"])
    for name, each in found["per_class"].items():
        own = alerts.filter(labels == name)
        assert (each["rows"], each["caught"], each["missed"]) == (len(own), own.sum(), (~own).sum())
        assert f"{name} {len(own):,} {own.sum():,} {(~own).sum():,}" in text
    assert found["caught"] + found["false_alarms"] == alerts.sum()


def ties():
    """Nine in ten attacks have `a`, and so has one benign row in twelve. No score tells those apart."""
    rng = np.random.default_rng(0)
    attack = rng.random(2000) < 0.5
    return pl.DataFrame(
        {
            "a": (rng.random(2000) < np.where(attack, 0.9, 0.08)).astype(int),
            "b": rng.integers(2, size=2000),
            "label": np.where(attack, "attack", "benign"),
        }
    )


@given(st.integers(0, len(EDGES) - 1))
def test_a_score_at_the_threshold_or_next_to_it_is_counted_as_it_alerts(edge):
    at = EDGES[edge]
    scores = np.array(
        [0, np.nextafter(at, np.float32(0)), at, np.nextafter(at, np.float32(2)), 1, np.nan], "f4"
    )
    each_alone = count_scores(scores, np.arange(6), 6)
    assert alerts_at(each_alone, float(at)).tolist() == (scores >= float(at)).tolist()


def test_without_attack_rows_the_threshold_never_falls_below_even_odds():
    assert threshold_for(counts({0.001: 1000}, {}), 0.01) == 0.5


@pytest.mark.parametrize(
    ("benign", "attacks", "expected"),
    [
        ({0.001: 100}, {0.2: 20}, 0.2),
        ({0.001: 99}, {0.2: 20}, 0.4),
        ({0.001: 100}, {0.2: 19}, 0.4),
        ({0.001: 100}, {0.002: 20}, 0.05),
        ({0.001: 100}, {0.99: 20}, 0.4),
        ({0.8: 5}, {0.99: 1}, 0.8),
    ],
)
def test_few_rows_may_raise_an_earlier_threshold_and_only_enough_lower_it(benign, attacks, expected):
    assert threshold_after(0.4, counts(benign, attacks), 0.01) == pytest.approx(expected, rel=0.07)


def test_tenths_are_numpys_quantiles_and_need_twenty_rows():
    scores = np.random.default_rng(0).beta(5, 2, 999).astype("f4")
    found = tenths(count_scores(scores, np.zeros(999, int))[0])
    np.testing.assert_allclose(found, np.quantile(scores, np.arange(5, 100, 10) / 100), atol=0.02)
    assert [len(tenths(counts({0.9: rows})[0])) for rows in (19, 20)] == [0, 10]


@pytest.mark.parametrize("window", [1, 4])
def test_caught_and_missed_are_what_detect_does_on_the_test_rows(wards, window, tmp_path, capsys):
    test = tmp_path / "test.csv"
    fedsentry.write_flows(wards / "unseen.pcap", test, rules=wards / "rules.toml")
    settings = {"split": "file", "rounds": 1, "epochs": 1, "false_alarms": 0.001, "window": window}
    run = fedsentry.train(
        wards / "train", tmp_path / "run", test=test, rules=wards / "rules.toml", **settings
    )
    assert_counts_are_detects(run, test, pl.read_csv(test, columns=["label"])["label"])
    assert run.summary["alerting"]["test"]["missed"] > 0
    show_summary(run.summary)
    printed = " ".join(capsys.readouterr().out.split())
    for name, each in run.summary["alerting"]["test"]["per_class"].items():
        assert f"{name} {each['rows']:,} {each['caught']:,} {each['missed']:,}" in printed


def test_held_out_rows_have_the_windows_that_detect_makes_of_them(wards, tmp_path):
    fedsentry.write_flows(wards / "unseen.pcap", tmp_path / "flows.parquet", rules=wards / "rules.toml")
    rows = pl.read_parquet(tmp_path / "flows.parquet")
    settings = {"sites": 2, "rounds": 1, "epochs": 1, "window": 4}
    run = fedsentry.train(rows, tmp_path / "run", **settings)
    table = read(rows)
    test = rows[deal(table, table.labels, resolve(settings)).test]
    assert_counts_are_detects(run, test, test["label"])
    # Unlike the counts, the loss moves with every window.
    own = fedsentry.load(run).predict_proba(test)[:, [*map(run.summary["classes"].index, test["label"])]]
    assert run.summary["test"]["loss"] == pytest.approx(-np.log(own.diagonal()).mean(), rel=1e-5)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "label", "window"),
    [
        ("ciciomt2024/sample-39col.csv.gz", "attack_type", 1),
        ("zeek/iot23-conn.log.labeled.gz", "label", 1),
        ("zeek/iot23-conn.log.labeled.gz", "label", 4),
    ],
)
def test_caught_and_missed_are_what_detect_does_on_real_traffic(data, name, label, window, tmp_path):
    if name.startswith("zeek"):
        fedsentry.write_flows(data / name, tmp_path / "flows.parquet")
        rows = pl.read_parquet(tmp_path / "flows.parquet")
    else:
        rows = pl.read_csv(data / name, infer_schema_length=None)
        rows = rows.with_columns(pl.col(label).str.replace(r"^WiFi_and_MQTT_test_", ""))
        rows = rows.with_columns(pl.col(label).str.replace(r"\d?_test.*$", ""))
    held = pl.int_range(pl.len()) % 5 == 0
    test = rows.filter(held)
    settings = {"label": label, "sites": 4, "rounds": 3, "epochs": 1, "false_alarms": 0.001, "window": window}
    run = fedsentry.train(rows.filter(~held), tmp_path / "run", test=test, **settings)
    assert run.summary["alerting"]["test"]["attack_rows"] > 4000
    assert_counts_are_detects(run, test, test[label])


def test_a_run_that_cannot_alert_says_so_first_with_a_budget_that_catches_the_attacks(tmp_path, capsys):
    run = fedsentry.train(ties(), tmp_path / "a", sites=3, rounds=8)
    first = run.summary["warnings"][0]
    assert first.startswith("The alerts miss most attacks: they catch 0.0% of the attack test rows")
    show_summary(run.summary)
    assert capsys.readouterr().out.startswith(f"Warning: {first}")
    text = Read((run.path / "report.html").read_text()).text
    assert text.count(first) == 1
    assert text.index(first) < text.index("The detector catches 0.0%") < text.index("Weighted F1")

    budget, promised = re.search(r"--false-alarms (\S+) would catch (\S+)%", first).groups()
    again = fedsentry.train(ties(), tmp_path / "b", sites=3, rounds=8, false_alarms=budget).summary
    assert float(budget) <= 0.15
    assert 100 * again["alerting"]["test"]["recall"] == pytest.approx(float(promised), abs=0.05)
    assert float(promised) > 85
    assert again["grave_warnings"] == []


@pytest.fixture
def card(trained):
    """Of Benign, Flood and Scan."""
    return fedsentry.load(trained).card.model_copy(update={"threshold": float(EDGES[EDGES > 0.9][0])})


def test_one_attack_that_is_mostly_missed_is_named_and_test_rows_choose_no_budget(card):
    validation = counts({0.01: 960, 0.6: 30, 0.89: 10}, {0.99: 900}, {0.55: 40, 0.99: 10})
    test = counts({0.01: 99, 0.6: 1}, {0.99: 90}, {0.8: 4, 0.99: 1})
    (warning,) = missed_attacks(card, Evidence(validation, test))
    assert warning.startswith("The alerts miss most test rows of Scan (4 of 5)")
    assert warning.endswith("--false-alarms 0.05 would catch 100.0% of those, with 1.0% false alarms.")
    assert "most validation rows of Scan (40 of 50)" in missed_attacks(card, Evidence(validation, None))[0]
    assert missed_attacks(card, Evidence(validation, counts({}, {0.99: 9}, {0.8: 2, 0.99: 2}))) == []


def test_the_budget_is_the_smallest_that_clearly_catches_most(card):
    benign = {0.01: 900, 0.3: 60, 0.6: 25, 0.8: 5, 0.89: 10}
    validation = counts(benign, {0.99: 900}, {0.2: 30, 0.5: 15, 0.7: 55})
    assert "--false-alarms 0.05 would catch 70.0%" in missed_attacks(card, Evidence(validation, None))[0]


def test_no_budget_is_promised_that_does_not_help(card):
    hopeless = counts({0.2: 990, 0.89: 10}, {0.99: 900}, {0.1: 50})
    for evidence in (Evidence(hopeless, hopeless), Evidence(None, hopeless)):
        assert "No validation rows show a false-alarm budget" in missed_attacks(card, evidence)[0]
    partly = counts({0.2: 990, 0.89: 10}, {0.7: 900}, {0.1: 50})
    assert missed_attacks(card, Evidence(partly, partly))[0].endswith("It would still miss most of Scan.")


@pytest.mark.parametrize(
    ("rows", "benign", "start"),
    [
        (flows().filter(pl.col("Label") != "Benign"), [], "No class is known to be benign"),
        (flows(), ["Benign", "Flood", "Scan"], "Every class is benign, so the model can never alert"),
    ],
    ids=["no benign class", "no attack"],
)
def test_a_model_without_both_kinds_of_class_says_first_that_it_cannot_alert(rows, benign, start, tmp_path):
    warnings = fedsentry.train(rows, tmp_path, benign=benign, sites=2, rounds=1, epochs=1).summary["warnings"]
    assert [n for n, each in enumerate(warnings) if each.startswith(start)] == [0]


@pytest.mark.parametrize("test_share", [0, 0.2])
def test_a_class_without_test_rows_is_named_once(test_share, tmp_path):
    rows = pl.concat([flows(), flows(1).with_columns(Label=pl.lit("Rare"))])
    summary = fedsentry.train(rows, tmp_path, test_share=test_share, sites=2, rounds=1, epochs=1).summary
    assert sum("no test rows of Rare, so the scores say nothing" in each for each in summary["warnings"]) == 1


def test_a_sites_score_counts_must_have_a_line_a_class_and_no_more_rows_than_approved(trained):
    plan = Plan.from_facts(Settings(), RunFolder(trained.path).facts())
    honest = counts({0.1: 60}, {0.9: 30}, {0.9: 10})
    vetted = vetting.review(Review(honest[:2], honest * 10**9, None), plan, 100)
    assert vetted.validation is None
    np.testing.assert_allclose(vetted.test, honest, atol=1)
