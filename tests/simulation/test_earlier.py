"""Going on from a model never ends in a worse one unannounced."""

import polars as pl
import pytest
from console.mocks import Read
from samples import flows

import fedsentry
from fedsentry import FedsentryError
from fedsentry.cli.views import show_summary
from fedsentry.simulation.earlier import Change, _worse

QUICK = {"sites": 2, "rounds": 3, "epochs": 2}
LABEL = pl.col("Label")


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        (flows().filter(LABEL == "Benign"), "no attack rows.*fedsentry calibrate"),
        (flows().filter(LABEL != "Benign"), "has 0 benign training rows"),
        (flows(300).with_columns(Label=pl.lit("Worm")), "has 0 benign training rows"),
        (flows().filter((LABEL != "Benign") | (pl.int_range(1500) < 40)), r"has 1\d benign training rows"),
    ],
    ids=["only benign", "only attacks", "only a new attack", "hardly any benign"],
)
def test_data_that_can_teach_only_one_answer_is_refused(trained, rows, message, tmp_path):
    with pytest.raises(FedsentryError, match=message):
        fedsentry.train(rows, tmp_path / "run", start_from=trained, **QUICK)
    assert not (tmp_path / "run").exists()


def test_a_log_that_a_rule_calls_benign_is_refused(data, tmp_path):
    first = fedsentry.train(data / "networks/campus-b.conn.log.gz", tmp_path / "a", **QUICK)
    (tmp_path / "rules.toml").write_text('default = "benign"\n')
    with pytest.raises(FedsentryError, match="no attack rows"):
        fedsentry.train(
            data / "zeek/conn.log", tmp_path / "b", rules=tmp_path / "rules.toml", start_from=first
        )


def test_a_worse_model_is_announced_first_by_class_with_what_detect_does(trained, tmp_path, capsys):
    test = flows(1000, seed=4)
    spoilt = flows(seed=3).with_columns(LABEL.replace("Scan", "Benign"))
    run = fedsentry.train(spoilt, tmp_path, test=test, start_from=trained, **QUICK)
    changes = run.summary["earlier"]["per_class"]
    for model, suffix in ((trained, "_earlier"), (run, "")):
        verdicts = fedsentry.load(model).predict(test)
        for name, each in changes.items():
            own = verdicts.filter(test["Label"] == name)
            assert each[f"alerted{suffix}"] == own["alert"].sum()
            assert each[f"named{suffix}"] == (own["prediction"] == name).sum()
    first = run.summary["warnings"][0]
    scan = changes["Scan"]
    assert first.startswith("The new model is worse than the earlier one")
    assert f"Scan caught fell from {scan['alerted_earlier'] / scan['rows']:.1%} to" in first
    # The test rows do show what became of the class that training lacked.
    assert not any("no rows of Scan" in each for each in run.summary["warnings"])
    assert "The earlier model and this one" in Read((run.path / "report.html").read_text()).text
    show_summary(run.summary)
    assert "The earlier model and this one" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("name", "change", "finding"),
    [
        ("Scan", Change(1000, 900, 880, 900, 900), "Scan caught fell from 90.0% to 88.0%"),
        ("Scan", Change(1000, 900, 895, 900, 860), None),
        ("Scan", Change(1000, 900, 900, 900, 840), "Scan named rightly fell from 90.0% to 84.0%"),
        ("Benign", Change(1000, 1, 25, 990, 990), "false alarms on Benign rose from 0.1% to 2.5%"),
        ("Benign", Change(1000, 1, 18, 990, 990), None),
        ("Benign", Change(1000, 300, 200, 990, 990), None),
    ],
)
def test_what_counts_as_worse(trained, name, change, finding):
    warnings = _worse({name: change}, fedsentry.load(trained).card, 0.01)
    assert [each.partition(": ")[2].partition(". Keep")[0] for each in warnings] == [finding] * bool(finding)


@pytest.mark.parametrize("test_share", [0, 0.2])
def test_what_the_new_data_cannot_show_is_said(trained, test_share, tmp_path):
    rows = flows(400, seed=3).filter(LABEL != "Scan")
    run = fedsentry.train(rows, tmp_path, start_from=trained, test_share=test_share, **QUICK)
    summary = run.summary
    (absent,) = (each for each in summary["warnings"] if "rows of Scan" in each)
    assert "nothing shows whether the model still catches them" in absent
    assert absent in summary["grave_warnings"]
    assert any("benign test rows are too few" in each for each in summary["warnings"])
    assert any("nothing shows how the new one does there" in each for each in summary["warnings"])
    assert summary["earlier"]["per_class"]["Flood"]["rows"] == summary["test"]["per_class"]["Flood"]["rows"]
    assert summary["alerting"]["threshold"] >= trained.summary["alerting"]["threshold"]


def test_a_model_that_stays_as_it_was_on_its_own_data_raises_no_doubt(trained, table_file, tmp_path):
    still = {"sites": 5, "rounds": 1, "lr": 1e-12, "gate": "none"}
    summary = fedsentry.train(table_file, tmp_path, start_from=trained, **still).summary
    assert summary["alerting"] == trained.summary["alerting"]
    assert summary["grave_warnings"] == []
    assert not any("earlier" in each for each in summary["warnings"])


def test_a_private_run_keeps_the_earlier_threshold_and_none_of_its_attack_scores(trained, tmp_path):
    earlier = fedsentry.load(trained).card
    card = fedsentry.load(fedsentry.train(flows(), tmp_path, start_from=trained, epsilon=8, **QUICK)).card
    assert card.threshold == earlier.threshold != 0.5
    assert earlier.attack_scores and earlier.class_scores.keys() == {"Flood", "Scan"}
    assert (card.attack_scores, card.class_scores) == ((), {})


def test_sites_that_go_on_alone_are_told_that_nothing_compares_them(trained, tmp_path):
    summary = fedsentry.train(flows(), tmp_path, start_from=trained, algorithm="alone", **QUICK).summary
    assert "nothing shows whether its model is worse" in summary["warnings"][0]


def test_the_earlier_models_name_for_benign_traffic_holds_and_is_never_a_missing_attack(trained, tmp_path):
    rows = flows().with_columns(LABEL.replace("Benign", "fine"))
    first = fedsentry.train(rows, tmp_path / "a", start_from=trained, benign="fine", **QUICK)
    again = fedsentry.train(rows, tmp_path / "b", start_from=first, **QUICK).summary
    assert again["benign"] == ["Benign", "fine"]
    assert not [each for each in again["warnings"] if "No class is known" in each or "rows of Benign" in each]
