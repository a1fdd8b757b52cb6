import dataclasses
import json

import polars as pl
import pytest
from samples import flows

from fedsentry import FedsentryError
from fedsentry.deployment import messages
from fedsentry.deployment.agent import Agent, serve_site
from fedsentry.deployment.policy import SiteSettings
from fedsentry.privacy.ledger import Ledger


def test_real_sites_send_only_what_the_budget_covers_and_refuse_a_second_job(threaded):
    sent = []

    class Watched(Agent):
        def _send(self, message, number, usage, round_=None):
            sent.append((message, usage))
            super()._send(message, number, usage, round_)

    rare = flows(3, seed=1).with_columns(Label=pl.lit("Secret"))
    for seed, name in enumerate(("north", "south")):
        threaded.join(name, pl.concat([flows(6000, seed), rare]), Watched, 6000, max_epsilon=4)
    folder = threaded.conduct(threaded.submit(epsilon=3, epochs=1))

    assert 2.97 < folder.summary()["privacy"]["epsilon"] <= 3
    assert folder.summary()["test"] is None
    assert not any(b"Secret" in each.read_bytes() for each in folder.path.iterdir())
    assert json.loads((threaded.path / "north/runs/run/scores.json").read_text())["test"]["weighted_f1"] > 0.8
    # tests/privacy goes through the fields of the summary, the reply, the evaluation and the review.
    assert set(messages.ANSWERS) == {
        "registration",
        "reply",
        "evaluation",
        "review",
        "effects",
        "done",
        "refusal",
    }
    assert {messages.kind_of(each) for each, _ in sent} == {
        "hello",
        "registration",
        "reply",
        "evaluation",
        "review",
        "done",
    }
    assert [each.name for each in dataclasses.fields(messages.Envelope)] == [
        "format",
        "kind",
        "number",
        "body",
        "usage",
    ]
    assert not any(usage for _, usage in sent)
    for said in (each for each, _ in sent if isinstance(each, messages.Registration)):
        assert vars(said) == {
            "summary": said.summary,
            "rows": said.summary.rows,
            "train_rows": said.summary.rows,
            "shares_scores": False,
        }

    for run, settings, reason in (
        ("more", {"epsilon": 3}, "has 1 of its 4 left"),
        ("open", {}, "only private jobs"),
    ):

        def stop_when_refused(run=run, reason=reason):
            if any(reason in event["message"] for event in threaded.phases(run)):
                threaded.jobs.folder(run).ask_to_stop()

        assert not list(threaded.conduct(threaded.submit(run, **settings), stop_when_refused).rounds())
    assert Ledger(threaded.path / "north/privacy", 4, 1e-6).spent() == (3, 1e-8)


def test_a_site_does_not_start_if_a_private_job_would_find_no_label(consortium, tmp_path):
    folder = consortium.enrol("north")
    (tmp_path / "files").mkdir()
    for name in ("benign", "scan"):
        flows(50).with_columns(Label=pl.lit("NeedManualLabel")).write_csv(tmp_path / "files" / f"{name}.csv")
    own = SiteSettings(data=[str(tmp_path / "files")], label_by_name=True, max_epsilon=4)
    with pytest.raises(FedsentryError, match="--drop the label column"):
        serve_site(folder, own)
