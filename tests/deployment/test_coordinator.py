import json
import threading
from dataclasses import replace

import numpy as np
import polars as pl
import pytest
from samples import flows, model_bytes

import fedsentry
from fedsentry.deployment import vetting
from fedsentry.deployment.agent import Agent
from fedsentry.deployment.agreement import founders
from fedsentry.deployment.messages import Done, Effects, Refusal, Registration
from fedsentry.engines.codec import MalformedError
from fedsentry.errors import FedsentryError
from fedsentry.features.summary import Column, Summary
from fedsentry.report import write_report
from fedsentry.training.metrics import Tally
from fedsentry.training.protocol import Evaluation, Reply, Review, Task


def statuses(folder, name):
    return [event["sites"].get(name, {}).get("status") for event in folder.rounds()]


def test_a_run_equals_its_simulation_and_ends_with_the_model_at_each_site(threaded, tmp_path):
    settings = {"algorithm": "scaffold", "model": "linear", "rounds": 3, "epochs": 2, "sparsity": 0.5}
    for seed, name in enumerate(("clinic-a", "clinic-b")):
        threaded.join(name, flows(600, seed), shares_scores=name == "clinic-a")
    folder = threaded.conduct(threaded.submit(**settings))
    files = [tmp_path / "clinic-a.csv", tmp_path / "clinic-b.csv"]
    simulated = fedsentry.train(files, tmp_path / "simulated", split="file", test_share=0, **settings)
    assert model_bytes(folder) == model_bytes(simulated)
    assert folder.summary()["test"] == simulated.summary["test"]
    for name, site in folder.summary()["sites"].items():
        own = tmp_path / name / "runs" / "run"
        assert model_bytes(own) == model_bytes(folder)
        assert json.loads((own / "scores.json").read_text())["test"]["confusion"] == site["test"]["confusion"]
        assert (site["rows"], site["shares_scores"]) == (600, name == "clinic-a")
    members = write_report(folder.path, members=True).read_text()
    assert "clinic-b" not in members and "clinic-a" in members
    phases = list(dict.fromkeys(each["phase"] for each in threaded.phases("run")))
    assert phases == ["registering", "training", "syncing", "evaluating", "stopping"]
    used = threaded.rounds("run")[-1]["sites"]["clinic-a"]["resources"]
    assert used.keys() == {"training", "syncing", "evaluating"}
    assert len(used["training"]) == 5 and min(used["training"].values()) > 0


def test_a_real_run_counts_each_attack_as_its_simulation_does(threaded, tmp_path):
    for seed, name in enumerate("ab"):
        threaded.join(name, flows(600, seed))
    summary = threaded.conduct(threaded.submit()).summary()
    settings = {"model": "linear", "rounds": 3, "epochs": 2, "split": "file", "test_share": 0}
    simulated = fedsentry.train([tmp_path / "a.csv", tmp_path / "b.csv"], tmp_path / "simulated", **settings)
    assert summary["alerting"] == simulated.summary["alerting"]
    for name, each in summary["alerting"]["test"]["per_class"].items():
        assert each["caught"] + each["missed"] == summary["test"]["per_class"][name]["rows"] > 0


def test_a_site_that_leaves_with_the_only_rows_of_an_attack_is_warned_of(threaded, caplog):
    class Leaver(Agent):
        gone = False

        def answer(self, question):
            self.gone = self.gone or (isinstance(question, Task) and question.round == 3)
            return Refusal("Gone.", False) if self.gone else super().answer(question)

    for name in "ab":
        threaded.join(name, flows(600, ord(name)).filter(pl.col("Label") != "Scan"))
    threaded.join("c", kind=Leaver)
    folder = threaded.conduct(threaded.submit(quorum=0.5, deadline=5))
    warnings = folder.summary()["warnings"]
    assert any("no test rows of Scan, so the scores say nothing about them" in each for each in warnings)
    assert "The alert threshold leaves out sites that did not answer at the end: c." in warnings
    assert set(warnings) <= set(caplog.messages)
    assert "That says nothing of Scan" in write_report(folder.path).read_text()


def test_a_lying_site_among_three_cannot_wreck_the_model(threaded):
    class Liar(Agent):
        def answer(self, question):
            match honest := super().answer(question):
                case Registration(summary=summary):
                    classes = dict.fromkeys(summary.classes, 10**12)
                    return Registration(replace(summary, classes=classes), 10**13, 10**13, False)
                case Reply(update=update):
                    lies = [
                        replace(update, delta=update.delta * np.nan),
                        replace(update, delta=update.delta[1:]),
                        replace(update, rows=10**15, delta=update.delta * -1e3),
                        replace(update, rows=10**40),
                        replace(update, rows=-5),
                        replace(update, rows=10**15, delta=update.delta * 0),
                    ]
                    own = Tally(np.ones((2, 7), np.int64), 0.0)
                    return Reply(lies[question.round - 1], own, remarks={"test": 1.0, "steps": np.nan})
                case Evaluation():
                    huge = np.fliplr(np.eye(3, dtype=np.int64)) * 2**62
                    return Evaluation(Tally(-huge, 0.0), Tally(huge, np.nan))
                case Review():
                    return Review(np.ones(3, np.int64), None, honest.benign_mean + np.inf)
                case Effects():
                    return Effects(honest.columns * np.nan)
            return honest

    for name, kind in (("a", Agent), ("b", Agent), ("c", Liar)):
        threaded.join(name, kind=kind)
    folder = threaded.conduct(threaded.submit(rounds=6))
    reasons = [event["sites"]["c"].get("rejected") for event in folder.rounds()]
    assert reasons == ["non-finite", "misshapen", "too large", "misshapen", "no rows", None]
    sites = folder.summary()["sites"]
    assert sites["c"]["train_rows"] == 600 >= sites["c"]["test"]["rows"]
    fresh = flows(seed=9)
    assert (fedsentry.load(folder.path).predict(fresh)["prediction"] == fresh["Label"]).mean() > 0.9
    assert np.isfinite(list(folder.summary()["importance"].values())).all()


def test_a_stale_or_repeated_reply_is_ignored(threaded):
    class Echo(Agent):
        last = 0

        def _send(self, message, number, *rest):
            if isinstance(message, Reply):
                spoilt = replace(message, update=replace(message.update, loss=np.nan))
                for each, as_number in ((spoilt, self.last), (message, number), (spoilt, number)):
                    super()._send(each, as_number, *rest)
                self.last = number
            else:
                super()._send(message, number, *rest)

    threaded.join("a", kind=Echo)
    folder = threaded.conduct(threaded.submit())
    assert statuses(folder, "a") == ["accepted"] * 3
    assert folder.summary()["sites"]["a"]["rounds"]["accepted"] == 3


def test_a_reply_after_the_deadline_counts_for_no_later_round(threaded):
    released = threading.Event()

    class Late(Agent):
        def answer(self, question):
            answer = super().answer(question)
            if isinstance(question, Task) and question.round == 2:
                released.wait(60)
                return replace(answer, update=replace(answer.update, loss=np.nan))
            return answer

    def meanwhile():
        found = statuses(threaded.jobs.folder("run"), "b")
        if len(found) >= 3:
            released.set()
        if "accepted" in found[3:]:
            threaded.jobs.folder("run").ask_to_stop()

    threaded.join("a")
    threaded.join("b", kind=Late)
    threaded.until(lambda: len(threaded.board.callers) == 2)
    found = statuses(threaded.conduct(threaded.submit(rounds=10**4, quorum=0.5, deadline=2), meanwhile), "b")
    assert found[1:3] == ["absent", "absent"]
    assert "rejected" not in found and found[-1] == "accepted"


def test_a_slow_site_sends_the_work_that_it_had_time_for(threaded):
    class Slow(Agent):
        def answer(self, question):
            if isinstance(question, Task):
                assert 0 < question.seconds < 120
                question = replace(question, seconds=question.seconds - 120)
            return super().answer(question)

    threaded.join("a")
    threaded.join("b", kind=Slow)
    (event,) = threaded.conduct(threaded.submit(rounds=1, epochs=40)).rounds()
    assert event["updates"] == 2
    assert 0 < event["sites"]["b"]["steps"] < event["sites"]["a"]["steps"]


def test_a_site_that_does_not_fit_is_told_what_differs_and_costs_the_rest_nothing(threaded, caplog):
    threaded.join("a")
    threaded.join("b", flows(600).with_columns(pl.col("Label").str.to_uppercase()))
    threaded.join(
        "c", flows(600).rename({"Bytes": "Octets"}).with_columns(pl.col("Label").replace("Scan", "Worm"))
    )
    folder = threaded.conduct(threaded.submit(quorum=0.6))
    (told,) = (
        each.getMessage()
        for each in caplog.records
        if each.name.endswith("agent") and each.levelname == "ERROR"
    )
    assert "lacks the columns bytes" in told and "the classes Worm" in told
    assert list(folder.summary()["sites"]) == ["a", "b"]
    assert "lacks the columns bytes" in folder.summary()["warnings"][-1]
    assert [name.lower() for name in folder.summary()["classes"]] == ["benign", "flood", "scan"]
    assert "bytes" in folder.summary()["importance"]


def test_one_site_cannot_declare_an_attack_benign_or_choose_the_exporter():
    def summary(columns, benign=("ok",), timeout=10):
        return Summary({"ok": 50, "worm": 50}, dict.fromkeys(columns, Column()), benign, timeout)

    chosen = founders({"a": summary("xy"), "b": summary("xyz"), "c": summary("xy", ("ok", "worm"))})
    assert [each.benign for each in chosen.values()] == [("ok",)] * 3
    assert list(founders({"a": summary("xy"), "b": summary("pq")})) == ["a"]
    assert list(founders({"a": summary("xy", timeout=0), "b": summary("xy"), "c": summary("xy")})) == [
        "b",
        "c",
    ]


@pytest.mark.parametrize(
    "column",
    [
        Column({2**40: 20}),
        Column({1: -20}),
        Column(noise=1e9),
        Column(moments=(20, np.nan, 1)),
        Column(moments=(20, 0, -1)),
    ],
)
def test_an_impossible_summary_is_refused(column):
    assert vetting.registration(Registration(Summary({"a": 5}, {"x": Column()}), 5, 5, False), 9).rows == 5
    for answer in (Registration(Summary({"a": 5}, {"x": column}), 5, 5, False), Done()):
        with pytest.raises(MalformedError):
            vetting.registration(answer, 9)


def test_a_late_joiner_comes_in_and_a_revoked_site_is_not_waited_for(threaded):
    threaded.join("b")
    folder, joined = threaded.jobs.folder("run"), []

    def meanwhile():
        rounds = threaded.rounds("run")
        if rounds and not joined:
            joined.append(threaded.join("a"))
        if rounds and "b" not in rounds[-1]["sites"]:
            folder.ask_to_stop()
        elif "accepted" in statuses(folder, "a"):
            threaded.authority.revoke("b")

    threaded.conduct(threaded.submit(rounds=10**4), meanwhile)
    assert (statuses(folder, "a")[0], statuses(folder, "a")[-1]) == (None, "accepted")
    assert (statuses(folder, "b")[0], statuses(folder, "b")[-1]) == ("accepted", None)
    assert model_bytes(threaded.path / "a" / "runs" / "run") == model_bytes(folder)
    assert not (threaded.path / "b" / "runs" / "run" / "model.safetensors").exists()


def test_below_quorum_a_run_waits_until_it_is_stopped_and_resumes_with_a_lower_one(threaded):
    threaded.join("a")
    leave, folder = threaded.join("b"), threaded.jobs.folder("run")

    def meanwhile():
        run = threaded.status()["runs"]["run"]
        if run["finished_rounds"] and "b" not in threaded.endings:
            leave()
        if "quorum" in run["message"] and not folder.stop_asked:
            assert (run["state"], run["phase"], run["waiting_for"]) == ("running", "training", ["b"])
            threaded.jobs.stop(None)

    threaded.conduct(threaded.submit(rounds=5), meanwhile)
    assert folder.summary()["stopped"] and folder.summary()["rounds"] < 5
    threaded.jobs.resume("run", {"quorum": 0.5, "deadline": 0.5})
    threaded.conduct(threaded.jobs.named("run"))
    assert [each["round"] for each in folder.rounds()] == [1, 2, 3, 4, 5]
    assert threaded.status()["runs"]["run"]["undelivered"] == ["b"]

    threaded.jobs.amend("run", settings=threaded.jobs.named("run").settings | {"deadline": 60})
    threaded.join("b")
    threaded.until(lambda: "b" in threaded.board.callers)
    threaded.service.conductor(threaded.jobs.named("run")).deliver_late("b")
    assert model_bytes(threaded.path / "b" / "runs" / "run") == model_bytes(folder)
    assert not threaded.status()["runs"]["run"]["undelivered"]


def test_a_job_that_fails_says_why(threaded):
    threaded.service.conductor(threaded.submit(model="fedsentry.models:Linear")).conduct()
    run = threaded.status()["runs"]["run"]
    assert (run["state"], run["phase"]) == ("failed", "error")
    assert "--allow-model" in run["message"]


def test_jobs_that_make_no_sense_are_refused(consortium):
    jobs = consortium.jobs
    jobs.submit("run", {}, {"data": ["simulated.csv"], "rounds": 7})
    assert (jobs.named("run").settings["data"], jobs.named("run").settings["rounds"]) == ([], 7)
    for mistake, message in [
        (lambda: jobs.submit("run", {}, {}), "already"),
        (lambda: jobs.submit("../run", {}, {}), "cannot name a run"),
        (lambda: jobs.submit("other", {"test": "held.csv"}, {}), "cannot set test"),
        (lambda: jobs.submit("other", {"algorithm": "pooled"}, {}), "baseline"),
        (lambda: jobs.resume("run", {}), "is queued"),
        (lambda: jobs.stop("ran"), "Did you mean 'run'"),
    ]:
        with pytest.raises(FedsentryError, match=message):
            mistake()
