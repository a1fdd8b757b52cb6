import json
import re
import shutil
import subprocess
import sys

import pytest
from console.mocks import FORMULA, MARKUP, Federation, Read, append, hospitals, scores
from samples import cli

import fedsentry
from fedsentry.errors import FedsentryError
from fedsentry.report import write_report
from fedsentry.report.run import read_run


def report(path):
    return Read(write_report(path).read_text())


@pytest.fixture(scope="module")
def faulty(table_file, tmp_path_factory):
    settings = {"sites": 6, "split": "iid", "rounds": 4, "epochs": 2, "fault": ["nan:1"], "gain": True}
    return fedsentry.train(table_file, tmp_path_factory.mktemp("faulty"), **settings)


def test_a_report_leads_with_the_summarys_figures_and_holds_every_view(faulty):
    text, summary = report(faulty.path).text, faulty.summary
    lead = text.partition("Scores by round")[0]
    assert f"Weighted F1 {summary['test']['weighted_f1']:.3f}" in lead
    assert f"at the alert threshold, {summary['alerting']['threshold']:.3f}" in lead
    assert summary["warnings"] and all(each in lead for each in summary["warnings"])
    views = [
        "F1 of each class by round",
        "Confusion matrix",
        "Scores by round at each site",
        "Classes by site",
    ]
    views += ["gain over training alone", "Feature importance", "significance 0.05", "site-1 rejected 1.00"]
    assert [each for each in views if each not in text] == []
    assert "Rejected in 4 rounds; the last such update held numbers that are not finite" in text
    assert (faulty.path / "report.html").stat().st_size < 3e6


def test_n0_of_a_run_in_progress_is_what_its_summary_will_say(faulty, trained):
    for run in (faulty, trained):
        assert read_run(run.path).n0 == {name: site["n0"] for name, site in run.summary["sites"].items()}


def test_without_a_threshold_nothing_is_called_caught_or_a_false_alarm(tmp_path):
    path = Federation(tmp_path, {"a": [[98, 1, 1], [5, 95, 0], [40, 10, 50]]}).play().finish()
    text = report(path).text.partition("Settings As resolved")[0]
    assert "Attacks named benign 22.5% by the likeliest class Benign misnamed 2.0%" in text
    assert "scan 40.0% 50.0% benign flood 5.0% 95.0% benign" in text
    assert not re.search("caught|catches|misse|false alarm", text, re.IGNORECASE)


def test_the_answer_names_what_the_alerts_miss_the_worst_first(tmp_path):
    per_class = {
        "flood": {"rows": 100, "caught": 90, "missed": 10, "recall": 0.9},
        "scan": {"rows": 100, "caught": 30, "missed": 70, "recall": 0.3},
    }
    test = {"recall": 0.6, "false_alarm_rate": 0.01, "per_class": per_class}
    run = Federation(tmp_path, {"a": [[98, 1, 1], [0, 100, 0], [0, 0, 100]]}).play()
    text = report(run.finish(alerting={"budget": 0.01, "threshold": 0.99995, "test": test})).text
    assert "catches 60.0% of attack rows, with false alarms on 1.0% of benign rows" in text
    assert "It most often misses scan, flood." in text
    assert "scan 100 30 70 30.0% flood 100 90 10 90.0%" in text
    assert "at the alert threshold, 0.9999500" in text


def test_names_are_never_markup(tmp_path):
    plain = Federation(tmp_path / "plain", hospitals("a", "b")).play().finish(warnings=["a"])
    odd = Federation(tmp_path / "<b>", hospitals(MARKUP, FORMULA), ("benign", MARKUP, FORMULA))
    page = report(odd.play().finish(warnings=[MARKUP]))
    assert page.tags == report(plain).tags
    assert MARKUP in page.text
    assert ["benign", MARKUP, FORMULA] in [each["yAxis"].get("data") for each in page.charts]


def test_a_crashed_run_shows_its_last_whole_round(trained, tmp_path):
    path = shutil.copytree(trained.path, tmp_path / "run", ignore=shutil.ignore_patterns("summary.json"))
    events = path / "events.jsonl"
    events.write_bytes(events.read_bytes()[:-200])
    text = report(path).text
    assert "5 rounds in" in text and "its process is gone" in text
    assert f"Weighted F1 {trained.rounds()[4]['test']['weighted_f1']:.3f}" in text
    assert "Damaged" not in text


def test_a_damaged_line_is_reported_and_an_unknown_event_is_not(tmp_path):
    run = Federation(tmp_path, hospitals("a", "b")).play()
    append(tmp_path / "events.jsonl", '{"event": "rou\n\xff\n{"event": "later", "sites": 3}\n')
    text = report(run.play().finish()).text
    assert "2 rounds in" in text and "Damaged lines of events.jsonl were skipped: 2." in text


def test_a_private_run_shows_epsilon_and_needs_no_scores(tmp_path):
    run = Federation(tmp_path, hospitals("a", "b"))
    for spent in (0.5, 0.8):
        sites = {"a": {"status": "accepted", "loss_z": None, "test": None}, "b": {"status": "absent"}}
        run.play(sites=sites, test=None, validation=None, privacy={"epsilon": spent, "delta": 1e-5})
    assert "ε = 0.80" in report(tmp_path).text
    privacy = {"epsilon": 0.9, "delta": 1e-5, "unit": "row", "noise": 2}
    page = report(run.finish(test=None, sites={"a": {}, "b": {"test": None}}, alerting=None, privacy=privacy))
    assert "ε = 0.90 δ = 1e-05 · unit: row" in page.text
    assert page.charts[0]["series"][0]["data"] == [[1, 0.5], [2, 0.8]]


def test_a_long_wide_run_is_averaged_down_and_keeps_its_flagged_site(tmp_path):
    run, names = Federation(tmp_path, hospitals("s0")), [f"s{n}" for n in range(120)]
    for _ in range(120):
        run.play(sites={name: {"status": "accepted", "flagged": name == "s119"} for name in names})
    page = report(tmp_path)
    flags = next(each for each in page.charts if each.get("visualMap", {}).get("pieces"))
    assert flags["xAxis"]["data"][::39] == ["1–3", "118–120"]
    assert len(flags["yAxis"]["data"]) == 100 and "s119" in flags["yAxis"]["data"]
    assert "the 100 most flagged of 120 sites" in page.text


def test_a_comparison_shows_its_ranking_and_each_curves_spread(table_file, tmp_path):
    settings = {"sites": 3, "rounds": 2, "epochs": 2, "repeats": 2}
    found = fedsentry.compare(table_file, tmp_path, algorithms=["fedavg", "alone"], **settings)
    page = report(tmp_path)
    for rank, row in enumerate(found.table.to_dicts(), 1):
        assert (
            f"{row['algorithm']} {rank} {row['weighted_f1']:.3f} ± {row['weighted_f1_std']:.3f}" in page.text
        )
    row = found.table.filter(algorithm="fedavg").to_dicts()[0]
    mean, _, low, *_ = (each["data"][-1][1] for each in page.charts[0]["series"])
    assert (mean, mean - low) == pytest.approx((row["weighted_f1"], row["weighted_f1_std"]), abs=2e-4)
    assert "gain over training alone" in page.text


def test_a_reproduction_shows_its_tables_notes_and_curves(tmp_path):
    table = {"title": "MNIST", "header": ["algorithm", "ours"], "rows": [["fedavg", 0.91234]]}
    (tmp_path / "platform.json").write_text(
        json.dumps({"format": 1, "tables": [table], "notes": ["Fewer rounds."]})
    )
    for seed, right in enumerate((60, 80)):
        run = Federation(tmp_path / f"runs/fedavg/seed-{seed}", hospitals("a"))
        run.play(test=scores([[right, 100 - right, 0], [0, 0, 0], [0, 0, 0]]))
    page = report(tmp_path)
    assert "Fewer rounds." in page.text and "fedavg 0.9123" in page.text
    assert page.charts[0]["series"][0]["data"] == [[1, 0.7]]
    assert (page.charts[0]["yAxis"]["min"], page.charts[0]["yAxis"]["max"]) == (0.5, 0.9)


def test_a_folder_that_is_no_run_or_is_damaged_is_refused_in_words(tmp_path):
    done = cli("report", tmp_path / "nothing")
    assert (done.returncode, "holds no run" in done.stderr, "Traceback" in done.stderr) == (2, True, False)
    Federation(tmp_path, hospitals("a")).play().finish(sites=["a"])
    with pytest.raises(FedsentryError, match=r"summary\.json is damaged"):
        write_report(tmp_path)
    with pytest.raises(FedsentryError, match=r"ends in \.html"):
        write_report(tmp_path, out=tmp_path / "events.jsonl")


def test_the_report_and_the_console_load_neither_jax_nor_polars():
    code = (
        "import sys, fedsentry.console.server, fedsentry.console.metrics; print({'jax', 'polars'} & "
        "{*sys.modules})"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"
