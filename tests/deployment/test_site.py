import json
import sys
from dataclasses import replace

import numpy as np
import polars as pl
import pytest
from samples import flows

from fedsentry.deployment import messages
from fedsentry.deployment.agent import FAILED, Agent
from fedsentry.deployment.messages import Prepare, Refusal, Registration, job_for
from fedsentry.deployment.policy import SiteSettings
from fedsentry.errors import FedsentryError
from fedsentry.settings import Settings
from fedsentry.training.planning import make_plan
from fedsentry.training.protocol import Task

JOB = job_for("0" * 16, "run", Settings(model="linear"))
MARKER = "Amarker-7f3a"


def ask(threaded, question):
    threaded.board.ask(threaded.until(lambda: threaded.board.callers.get("a")), question)
    while not (answers := threaded.board.answers()):
        assert not threaded.endings
    return messages.opened(answers[0].envelope, messages.ANSWERS)


def job_with(**settings):
    return replace(JOB, settings=JOB.settings | settings)


def test_a_job_that_carries_code_or_a_path_is_refused(threaded, tmp_path, monkeypatch):
    (tmp_path / "smuggled.py").write_text("from fedsentry.models import Linear as factory")
    monkeypatch.syspath_prepend(tmp_path)
    threaded.join("a")
    path = str(tmp_path / "a.csv")
    for job, reason in [
        (job_with(model="smuggled:factory"), "--allow-model"),
        (job_with(optimizer="smuggled:factory"), "no optimiser"),
        (job_with(script="import smuggled"), "no setting 'script'"),
        *((job_with(**{name: path}), f"sets {name}") for name in ("data", "test", "rules", "start_from")),
        (replace(JOB, run="../elsewhere"), "cannot name a run"),
        (replace(JOB, id="../elsewhere"), "hexadecimal"),
        (messages.Hello(), "unknown kind"),
    ]:
        assert reason in ask(threaded, job).reason
    assert not (tmp_path / "a" / "runs").exists()

    card = make_plan({"a": ask(threaded, JOB).summary}, Settings(model="linear"))[0].card
    smuggling = Prepare(card.model_copy(update={"model": "smuggled:factory"}), (0.5, 0.25, 0.25), 1, ())
    assert "not the job's" in ask(threaded, smuggling).reason
    assert "smuggled" not in sys.modules
    for other in (replace(JOB, id="1" * 16), job_with(batch=1)):
        assert "another run called run" in ask(threaded, other).reason


def test_an_own_model_is_accepted_where_the_site_allows_it(threaded):
    threaded.join("a", models="fedsentry.models:Linear")
    assert isinstance(ask(threaded, job_with(model="fedsentry.models:Linear")), Registration)


def test_identifiers_stay_unless_the_site_itself_keeps_them(threaded):
    table = flows(600).with_columns(src_ip=pl.lit("10.1.2.3"), neighbour=pl.lit("10.4.5.6"))
    threaded.join("a", table)
    assert "--keep" in ask(threaded, job_with(keep=["src_ip"])).reason
    told = ask(threaded, JOB).summary.columns
    assert "src_ip" not in told
    assert (told["neighbour"].words, set(told["proto"].words)) == ({}, {"tcp", "udp"})


def test_neither_a_row_nor_an_error_about_it_leaves_the_site(threaded, caplog):
    class Failing(Agent):
        def answer(self, question):
            if isinstance(question, Task):
                raise ValueError(f"cannot convert {MARKER}")
            return super().answer(question)

    table = flows(600)
    table[3, "Proto"] = table[5, "Label"] = MARKER
    threaded.join("a", table, Failing)
    assert MARKER.lower() not in repr(ask(threaded, JOB)).lower()
    unknown_categories = replace(job_with(task="category"), run="other")
    for question in (Task(1, np.zeros(1, np.float32), {}, 0.1), unknown_categories):
        caplog.clear()
        assert ask(threaded, question) == Refusal(FAILED, lasting=False)
        assert MARKER in caplog.text


def test_the_site_logs_each_message_that_the_coordinator_got(threaded):
    threaded.join("a")
    folder = threaded.conduct(threaded.submit(rounds=2))
    sent = [json.loads(line) for line in (threaded.path / "a" / "sent.jsonl").read_text().splitlines()]
    assert [each["kind"] for each in sent] == [
        *("hello", "registration", "done"),
        *("reply", "evaluation") * 2,
        *("review", "effects", "done"),
    ]
    got = [each["sites"]["a"]["resources"]["training"]["bytes_sent"] for each in folder.rounds()]
    assert [each["bytes"] for each in sent if each["kind"] == "reply"] == got
    assert sorted(times := [each["time"] for each in sent]) == times


def test_a_settings_file_is_read_from_its_own_folder_and_options_override_it(tmp_path):
    (config := tmp_path / "site.toml").write_text('data = "flows.csv"\nlabel = "kind"\nbenign = 0')
    own = SiteSettings.read(config, {"label": "class"})
    assert (own.data, own.label, own.benign) == ((str(tmp_path / "flows.csv"),), "class", ("0",))
    assert not own.shares_scores
    config.write_text("share_scores = true")
    with pytest.raises(FedsentryError, match="Did you mean 'shares_scores'"):
        SiteSettings.read(config, {})
