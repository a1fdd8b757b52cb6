"""`calibrate` never leaves a blind detector."""

import re

import numpy as np
import polars as pl
import pytest
from samples import cli, flows

import fedsentry
from fedsentry import FedsentryError
from fedsentry.detection import sample
from fedsentry.detection.calibration import calibrate
from fedsentry.detection.sample import Labelling
from fedsentry.errors import FedsentryWarning
from fedsentry.training.alarms import EDGES


class Chunk:
    """Stands in for scored rows. `rows` is a dict from a score to how many have it."""

    def __init__(self, card, rows, **columns):
        self.scores = np.repeat(list(rows), list(rows.values())).astype("f4")
        self.flagged = self.scores >= card.threshold
        self.frame = pl.DataFrame({"score": self.scores}).with_columns(**columns)

    def __len__(self):
        return len(self.scores)


@pytest.fixture
def card(trained):
    """Like that of a private run or an old file, it knows nothing of its attacks."""
    unknowing = {"threshold": 0.5, "attack_scores": (), "class_scores": {}}
    return fedsentry.load(trained).card.model_copy(update=unknowing)


def calibrated(card, rows, budget=0.01, **columns):
    return calibrate(card, [Chunk(card, rows, **columns)], budget, Labelling())


def if_high(high, low):
    return pl.when(pl.col("score") > 0.9).then(pl.lit(high, pl.String)).otherwise(pl.lit(low, pl.String))


@pytest.mark.parametrize(
    ("high", "low", "left_out"),
    [
        ("Scan", "Benign", "labelled as attacks"),
        ("1", "0", "labelled as attacks"),
        ("Malicious", None, "labelled as attacks"),
        ("Background", "normal", "of unknown kind"),
    ],
)
def test_only_benign_rows_set_the_threshold(card, high, low, left_out):
    found = calibrated(card, {0.3: 1000, 0.9999: 30}, label=if_high(high, low))
    assert found.card.threshold == EDGES[EDGES > 0.3][0]
    assert found.warnings == [f"Left out 30 rows {left_out}."]


def test_a_threshold_near_certainty_is_refused_with_the_hosts_and_a_budget_that_passes(card, monkeypatch):
    monkeypatch.setattr(sample, "_MOST_HOST_COUNTS", 20)
    rows = {0.3: 900, 0.6: 100, 0.995: 30}
    spoofed = pl.format("10.1.0.{}", pl.int_range(pl.len()))
    hosts = {
        "src_ip": if_high("10.0.0.66", None).fill_null(spoofed),
        "dst_ip": if_high("10.0.0.1", "10.0.0.2"),
    }
    with pytest.raises(
        FedsentryError, match=r"come from 10\.0\.0\.66 \(30\); they go to 10\.0\.0\.1 \(30\)\."
    ) as error:
        calibrated(card, rows, **hosts)
    budget = float(re.search(r"--false-alarms (\S+),", str(error.value))[1])
    assert budget == 0.03
    assert 0.6 < calibrated(card, rows, budget).card.threshold < 0.62


def test_a_rise_that_is_allowed_says_that_an_old_model_cannot_tell_its_cost(card):
    (warning,) = calibrated(card, {0.3: 1000, 0.98: 30}).warnings
    assert "nothing shows what the rise will miss" in warning


def test_a_model_with_a_high_threshold_of_its_own_has_some_leeway(card):
    strict = card.model_copy(update={"threshold": float(EDGES[EDGES > 0.995][0])})
    assert calibrated(strict, {0.3: 1000, 0.997: 30}).card.threshold > 0.997
    with pytest.raises(FedsentryError, match="would miss much"):
        calibrated(strict, {0.3: 1000, 0.999: 30})


def test_rows_tied_at_the_highest_score_are_refused_whatever_the_models_threshold(card):
    with pytest.raises(FedsentryError, match="30 of these 1,030 rows score as attacks do"):
        calibrated(card.model_copy(update={"threshold": float(EDGES[-1])}), {0.3: 1000, 1.0: 30})


def test_a_threshold_that_loses_over_a_third_of_the_validation_attacks_is_refused(card):
    tenths = (0.6, 0.6, 0.6, 0.8, 0.9, 0.9, 0.9, 0.9, 0.9, 0.9)
    scores = {"attack_scores": tenths, "class_scores": {"Flood": (0.9,) * 10, "Scan": (0.6,) * 10}}
    knowing = card.model_copy(update=scores)
    found = calibrated(knowing, {0.3: 1000, 0.7: 30})
    assert "It catches about 70% of the model's validation attacks, and caught 100%." in found.notes
    assert found.warnings == ["At the new threshold the alerts miss most of Scan."]
    with pytest.raises(FedsentryError, match="would miss much"):
        calibrated(knowing, {0.3: 1000, 0.85: 30})


@pytest.mark.parametrize(("own", "expected"), [(0.5, 0.05), (0.01, 0.01)])
def test_quiet_traffic_lowers_a_threshold_only_so_far(card, own, expected):
    found = calibrated(card.model_copy(update={"threshold": own}), {0.0001: 1000})
    assert found.card.threshold == pytest.approx(expected, rel=0.07)
    assert any("budget is not all spent" in each for each in found.notes)


@pytest.mark.parametrize(("budget", "needed"), [(0.01, 100), (0.001, 1000), (0, 100)])
def test_rows_too_few_to_show_the_budget_only_raise_the_threshold(card, budget, needed):
    assert calibrated(card, {0.3: needed}, budget).card.threshold < 0.32
    found = calibrated(card, {0.3: needed - 1}, budget)
    assert found.card.threshold == 0.5
    assert f"Give at least {needed:,}." in found.warnings[0]
    assert calibrated(card, {0.7: needed - 1}, budget).card.threshold > 0.7


def test_under_twenty_rows_are_refused(card):
    assert calibrated(card, {0.3: 20}).card.false_alarms == 0.01
    with pytest.raises(FedsentryError, match="There are 19 benign rows"):
        calibrated(card, {0.3: 19})


def test_a_log_of_nothing_but_attacks_is_refused(card):
    with pytest.raises(FedsentryError, match=r"Left out 500 rows labelled as attacks\..*--benign"):
        calibrated(card, {0.3: 500}, label=pl.lit("Scan"))


def test_a_models_attack_scores_are_those_of_its_attacks(trained):
    rows = flows(4000, seed=2)
    detector = fedsentry.load(trained)
    scores = detector.predict(rows)["score"]
    assert np.median(detector.card.attack_scores) == pytest.approx(
        scores.filter(rows["Label"] != "Benign").median(), abs=0.01
    )
    for name, tenths in detector.card.class_scores.items():
        assert np.median(tenths) == pytest.approx(scores.filter(rows["Label"] == name).median(), abs=0.01)


def test_the_command_takes_rules_and_says_what_it_left_out(ward_run, wards, tmp_path):
    folder = tmp_path / "in"
    folder.mkdir()
    (folder / "cut.pcap").write_bytes((wards / "unseen.pcap").read_bytes()[:-7])
    out = tmp_path / "own.safetensors"
    done = cli("calibrate", ward_run.path, folder, "--rules", wards / "rules.toml", "--out", out)
    assert done.returncode == 0, done.stderr
    assert "cut.pcap is cut off" in done.stderr
    assert re.search(r"Left out [\d,]+ rows labelled as attacks", done.stderr)
    assert fedsentry.load(out).card.threshold < 0.9
    with pytest.raises(FedsentryError, match="look hostile"):
        fedsentry.load(ward_run).calibrated(wards / "unseen.pcap")


def test_the_command_reads_a_table_without_a_header_by_its_named_label(tmp_path):
    table = tmp_path / "rows.csv"
    flows().with_columns(pl.col("Label").replace("Benign", "fine")).write_csv(table, include_header=False)
    run = fedsentry.train(table, tmp_path / "run", header=False, label="5", benign="fine", sites=2, rounds=2)
    done = cli(
        "calibrate", run.path, table, "--no-header", "--label", "5", "--out", tmp_path / "own.safetensors"
    )
    assert done.returncode == 0, done.stderr
    assert f"of {(flows()['Label'] == 'Benign').sum()} benign rows" in done.stdout


@pytest.mark.slow
def test_a_real_log_with_two_per_cent_attacks(data, tmp_path):
    detector = fedsentry.load(
        fedsentry.train(data / "networks/campus-a.conn.log.gz", tmp_path / "run", sites=3, rounds=10)
    )
    fedsentry.write_flows(data / "networks/campus-b.conn.log.gz", tmp_path / "flows.parquet")
    rows = pl.read_parquet(tmp_path / "flows.parquet")
    benign = rows.filter(label="Benign")
    attacks = rows.filter(label="Malicious").sample(len(benign) // 50, seed=0)
    log = pl.concat([benign, attacks])
    with pytest.warns(FedsentryWarning, match=f"Left out {len(attacks)} rows labelled as attacks"):
        assert detector.calibrated(log).card == detector.calibrated(benign).card
    with pytest.raises(FedsentryError, match="look hostile") as error:
        detector.calibrated(log.drop("label", "detailedlabel"))
    assert re.search(r"come from (\S+)", str(error.value))[1] in attacks["id.orig_h"]
