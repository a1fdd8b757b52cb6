"""With the noise taken away, one more row may move a site's counts by one, and change nothing else."""

from collections import Counter

import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from samples import flows, read

from fedsentry import FedsentryError
from fedsentry.deployment import participation
from fedsentry.deployment.messages import Done, Prepare, Result, job_for
from fedsentry.deployment.own_data import read_holdings
from fedsentry.deployment.participation import Participation, Premises
from fedsentry.deployment.policy import RefusedError, SiteSettings
from fedsentry.privacy.noise import SystemNoise
from fedsentry.simulation.splits import deal
from fedsentry.traffic.labels import classes_for
from fedsentry.training.continuing import first_model
from fedsentry.training.planning import make_plan
from fedsentry.training.recipes import resolve

CICIOMT = "Header_Length,Protocol Type,Tot sum,Tot size,label"


@pytest.fixture(autouse=True)
def no_noise(monkeypatch):
    monkeypatch.setattr(SystemNoise, "standard_normal", lambda _, size: np.zeros(size))


def job(**settings):
    return job_for("0" * 16, "run", resolve({"epsilon": 3, "model": "linear", "rounds": 2} | settings))


def joined(folder, content, asked, **own):
    folder.mkdir()
    (folder / "rows").write_text(content)
    own = SiteSettings(data=[str(folder / "rows")], **own)
    return Participation(Premises("a", own, folder, lambda each: read_holdings("a", own, each)), asked)


def table(labels, header="a,b,c,d,label"):
    return "\n".join([header, *(f"{n % 97},{n % 13},{n},1,{label}" for n, label in enumerate(labels))]) + "\n"


@pytest.mark.parametrize(
    ("content", "row", "settings", "own"),
    [
        (table(["0"] * 5000), "1", {}, {}),
        (table(["0", "1"] * 2500), "2", {}, {}),
        (table(["0", "1"] * 2500), "2", {"task": "binary"}, {}),
        (table(["scan"] * 5000), "benign", {"task": "binary"}, {}),
        (table(["scan"] * 5000), "ok", {}, {"benign": "ok"}),
        (table(["Benign", "Recon"] * 2500), "Secret", {"task": "category"}, {}),
        (table(["benign", "scan"] * 2500), "", {}, {}),
        (table(["benign", "scan"] * 2500), "scan,one,cell,too,many", {}, {}),
        (table(["benign"] * 4000 + [f"rare{n}" for n in range(255)]), "another", {}, {}),
        (table(["benign"] * 4000 + [f"rare{n}" for n in range(1023)]), "another", {}, {}),
        (table(["Benign_test"] * 5000, CICIOMT), "Benign_train", {}, {}),
        (table([]), "benign", {}, {}),
    ],
    ids=[
        *("the only 1", "a third number", "a third number, binary", "the only benign row"),
        *("the only row that --benign names", "a label of no category", "no label", "a bad line"),
        *("one class too many", "one spelling too many", "the only official training row"),
        "the only row",
    ],
)
def test_one_more_row_changes_only_counts(tmp_path, content, row, settings, own):
    without, with_row = (
        joined(tmp_path / name, text, job(**settings), **own).registration.summary
        for name, text in (("without", content), ("with", f"{content}5,5,5,1,{row}\n"))
    )
    assert (without.benign, list(without.classes)) == (with_row.benign, list(with_row.classes))
    assert list(without.columns) == list(with_row.columns)
    assert with_row.rows - without.rows in (0, 1)
    assert sum(abs(with_row.classes[name] - rows) for name, rows in without.classes.items()) <= 1


def test_zero_is_benign_beside_one_and_not_among_ten_digits(tmp_path):
    flags = joined(tmp_path / "flags", table(["0", "1"] * 2500), job()).registration.summary
    digits = joined(tmp_path / "digits", table(list("0123456789") * 1000), job()).registration.summary
    assert (flags.benign, len(digits.classes), digits.benign) == (("0",), 10, ())


def test_spellings_that_show_through_the_noise_are_one_class(tmp_path):
    summary = joined(
        tmp_path / "a", table(["Normal", "normal", "normal", "scan"] * 2000), job()
    ).registration.summary
    assert (list(summary.classes), summary.benign) == (["normal", "scan"], ("normal",))
    assert summary.classes["normal"] == pytest.approx(3 * summary.classes["scan"], rel=0.05)


def test_the_noisy_counts_choose_the_spelling_and_not_the_exact_ones(tmp_path, monkeypatch):
    monkeypatch.setattr(SystemNoise, "standard_normal", lambda _, size: 3.0 * (np.arange(size) == 0))
    content = table(["Scan", "scan"] * 2500 + ["scan"])
    summary = joined(tmp_path / "a", content, job(site_split="100/0/0")).registration.summary
    assert list(summary.classes) == ["Scan"]


def test_a_second_label_column_clears_its_own_rows(tmp_path):
    content = table(["Dropbox,0", "scan,1"] * 2500, "a,b,c,d,attack_type,label")
    summary = joined(tmp_path / "a", content, job()).registration.summary
    assert (list(summary.classes), summary.benign) == (["benign", "scan"], ("benign",))


@pytest.mark.parametrize("settings", [{"epsilon": None}, {"epsilon": 9}], ids=["open", "over the limit"])
def test_no_row_is_read_for_a_job_that_is_not_admitted(tmp_path, settings):
    read_for = []
    premises = Premises("a", SiteSettings(max_epsilon=4), tmp_path, read_for.append)
    with pytest.raises(RefusedError):
        Participation(premises, job(**settings))
    assert read_for == []


def test_a_table_in_which_one_row_can_add_a_column_is_refused(tmp_path):
    with pytest.raises(FedsentryError, match="a single row can add a column"):
        joined(tmp_path / "a", flows(50).write_ndjson(), job())


def test_a_job_cannot_shrink_what_a_row_is(tmp_path):
    with pytest.raises(RefusedError, match="slices of under 10 s"):
        joined(tmp_path / "a", table(["benign"]), job(active_timeout=0.001))


def test_a_failure_to_score_its_own_rows_stays_at_the_site(tmp_path, monkeypatch):
    part = joined(tmp_path / "a", table(["benign", "scan"] * 2500), job())
    plan, _ = make_plan({"a": part.registration.summary}, part.settings)
    part.answer(Prepare(plan.card, plan.class_shares, 1, ()))
    monkeypatch.setattr(participation, "evaluations", lambda *_: 1 / 0)
    assert part.answer(Result(plan.card, first_model(plan))) == Done()
    assert (part.folder / "model.safetensors").exists()


@pytest.mark.parametrize("value", range(4))
def test_a_flood_of_equal_rows_is_split_by_the_shares(tmp_path, value):
    content = table(["benign"] * 100) + f"{value},0,0,0,flood\n" * 2000
    real = joined(tmp_path / "a", content, job(site_split="80/10/10")).site.holdings
    assert [each.labels.counts()["flood"] for each in real] == pytest.approx([1600, 200, 200], abs=3)
    settings = resolve({"epsilon": 3, "sites": 1, "test_share": 0, "site_split": "80/10/10"})
    rows = read(tmp_path / "a" / "rows")
    (simulated,) = deal(rows, classes_for(rows.labels, "attack", ()), settings).sites.values()
    assert [int((part >= 100).sum()) for part in simulated] == pytest.approx([1600, 200, 200], abs=3)


@given(
    st.lists(st.tuples(st.integers(0, 2), st.sampled_from(["benign", "scan"])), min_size=1, max_size=30),
    st.data(),
)
def test_one_more_row_moves_no_other_between_a_real_sites_parts(tmp_path_factory, rows, data):
    def places(rows):
        path = tmp_path_factory.mktemp("site") / "rows.csv"
        pl.DataFrame(rows, {"a": pl.Int64, "label": pl.String}, orient="row").write_csv(path)
        holdings = read_holdings(
            "a", SiteSettings(data=[str(path)]), resolve({"epsilon": 3, "site_split": "40/30/30"})
        )
        return Counter((part, rows[row]) for part, each in enumerate(holdings) for row in each.rows)

    gone = data.draw(st.integers(0, len(rows) - 1))
    before, after = places(rows[:gone] + rows[gone + 1 :]), places(rows)
    assert before <= after
    assert after.total() == before.total() + 1


@pytest.mark.parametrize(
    ("name", "own", "task"),
    [
        ("networks/campus-a.conn.log.gz", {}, "attack"),
        ("zeek/iot23-conn.log.labeled.gz", {"label": "detailed-label"}, "attack"),
        ("captures/labelled", {"label_by_name": True}, "binary"),
        ("ciciomt2024/sample-39col.csv.gz", {}, "category"),
        ("tables/nsl-kdd-train20.txt.gz", {"header": False, "label": "42"}, "binary"),
    ],
)
def test_sound_data_reads_the_same_row_by_row(data, name, own, task):
    site = SiteSettings(data=[str(data / name)], **own)
    usual, private = (
        read_holdings("a", site, resolve({"task": task, "epsilon": each}))[0] for each in (None, 3)
    )
    assert (private.classes.counts(), private.classes.benign) == (
        usual.classes.counts(),
        usual.classes.benign,
    )
    assert private.cells.columns == tuple(each for each in usual.cells.columns if not each.startswith("ctx_"))
    assert private.active_timeout == usual.active_timeout
