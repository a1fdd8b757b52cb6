"""One job at a real coordinator, from the sites' registration to the model in their hands."""

import logging
import time
from collections.abc import Callable
from typing import Any

import numpy as np

from fedsentry.deployment.agreement import founders
from fedsentry.deployment.attendance import Attendance
from fedsentry.deployment.jobs import Jobs, Submission
from fedsentry.deployment.messages import Result, job_for
from fedsentry.deployment.remote import RemoteSites, StoppedError
from fedsentry.deployment.rounds import RemoteRounds
from fedsentry.deployment.switchboard import Switchboard
from fedsentry.errors import FedsentryError, listing
from fedsentry.models import MODELS
from fedsentry.report import write_report
from fedsentry.runs.folder import Event
from fedsentry.runs.model_file import load_model
from fedsentry.settings import Settings
from fedsentry.traffic.labels import in_order
from fedsentry.training.examples import Examples
from fedsentry.training.kernel import kernel_for
from fedsentry.training.planning import make_plan
from fedsentry.training.protocol import Plan

log = logging.getLogger(__name__)
# A site redials at least every 10 s, so a restarted coordinator has them all back well within this.
_SECONDS_TO_RETURN = 30.0
_NO_ROWS = Examples(np.empty((0, 0), np.float32), np.empty(0, np.int32))


class Conductor:
    def __init__(
        self, board: Switchboard, jobs: Jobs, job: Submission, models: list[str], on_poll: Callable[[], None]
    ) -> None:
        """`models` are the own models that the operator allows."""
        self.board, self.jobs, self.job, self.models = board, jobs, job, models
        self.settings, self.folder = Settings.checked(job.settings), jobs.folder(job.run)
        self.attendance = Attendance(board, job_for(job.id, job.run, self.settings), on_poll)
        self.sites = RemoteSites(self.attendance, self.settings, self.folder)
        self.facts: dict[str, Any] = {}

    def conduct(self) -> None:
        """Whatever goes wrong ends this job, and not the coordinator."""
        with self.folder.locked():
            try:
                if self.jobs.named(self.job.run).state == "queued":
                    self._train()
            except StoppedError:
                self.sites.show("stopping", message="Stopped while waiting for sites.")
                self.jobs.amend(self.job.run, state="stopped")
            except Exception as error:
                if not isinstance(error, FedsentryError):
                    log.exception("The run %s met an error that is fedsentry's own.", self.job.run)
                self.sites.show("error", message=str(error) or repr(error))
                self.jobs.amend(self.job.run, state="failed", error=str(error) or repr(error))
        if (self.folder.path / "summary.json").exists():
            try:
                write_report(self.folder.path)
            except Exception as error:
                log.warning("The run %s has no report: %s", self.job.run, error)

    def deliver_late(self, name: str) -> None:
        """To a site that was away when the run ended."""
        self._restore_plan()
        self.attendance.only, self.sites.round = name, self.folder.summary()["rounds"]
        ends = time.monotonic() + self.settings.deadline
        while name in self.board.callers and time.monotonic() < ends:
            if name in self.attendance.ready() or name in self.attendance.refusing():
                break
            self.attendance.poll()
        card, weights = load_model(self.folder.path)
        self._deliver([name], Result(card, kernel_for(card.model, card.shape).layout.join(weights)))

    def _train(self) -> None:
        if self.folder.started:
            self._restore_plan()
            self.sites.round = max((each["round"] for each in self.folder.rounds()), default=0)
            grace = min(self.settings.deadline, _SECONDS_TO_RETURN)
        else:
            self._make_plan()
            grace = self.settings.deadline
        self.folder.start(self.sites.plan.settings, self.facts)
        expected = {*self.facts["sites"], *self.attendance.registered()} or set(self.board.members)
        try:
            self.sites.gather(lambda: {*expected, *self.attendance.ready()}, self.attendance.ready, grace)
        except StoppedError:
            if not self.sites.round:  # else the finished rounds make a model
                raise
        self._take_roll()
        shared, summary = RemoteRounds(self.sites, _NO_ROWS, self._take_roll).run(_say_round)
        summary["sites"] = {name: self.facts["sites"][name] | each for name, each in summary["sites"].items()}
        summary["warnings"] += [
            f"{name} took no part: {why}" for name, why in self.attendance.refusing().items()
        ]
        self.folder.finish(summary)
        for warning in summary["warnings"]:
            log.warning("%s", warning)
        state = "stopped" if summary["stopped"] else "finished"
        self.jobs.amend(self.job.run, state=state, undelivered=tuple(self.sites.rows))
        assert shared  # only `alone` has no shared model
        self._deliver(list(self.sites.rows), Result(shared.card, shared.model))
        self.sites.show("stopping", message=f"The run has {state}. It is in {self.folder.path}.")

    def _make_plan(self) -> None:
        self._check_model()
        summaries = founders(self.sites.summarise(self.settings.encoding))
        plan, left_out = make_plan(summaries, self.settings)
        for reason in dict.fromkeys(left_out.values()):
            log.info(
                "Left out %s: %s.", listing(name for name in left_out if left_out[name] == reason), reason
            )
        self.facts = {"left_out": left_out, "sites": {}, **plan.as_facts()}
        self._announce(plan)

    def _restore_plan(self) -> None:
        self._check_model()
        self.facts = self.folder.facts()
        epochs = self.folder.config()["epochs"]
        self._announce(Plan.from_facts(self.settings.model_copy(update={"epochs": epochs}), self.facts))

    def _announce(self, plan: Plan) -> None:
        unshared = [name for name, reason in self.facts["left_out"].items() if reason == "not at every site"]
        self.sites.prepare(plan, unshared)

    def _check_model(self) -> None:
        if self.settings.model not in (*MODELS, *self.models):
            raise FedsentryError(
                f"The job names the model {self.settings.model}, and a name in a file is never imported. "
                "If you trust it, start the coordinator with --allow-model, and resume the run."
            )

    def _take_roll(self) -> None:
        """Late joiners come in and revoked sites go, between rounds."""
        members = self.board.members
        if not members.keys() & {*self.facts["sites"], *self.attendance.ready()}:
            self.sites.gather(lambda: self.board.members, self.attendance.ready, 0)
            members = self.board.members
        known = dict(self.facts["sites"])
        for name in self.attendance.ready():
            said = self.attendance.registrations[name]
            known[name] = {"rows": said.rows, "train_rows": said.train_rows, "classes": said.summary.classes}
            known[name]["shares_scores"] = said.shares_scores
        if known != self.facts["sites"]:
            self.facts["sites"] = {name: known[name] for name in in_order(known)}
            self.folder.start(self.sites.plan.settings, self.facts)
        self.sites.rows.clear()
        for name in in_order(known.keys() & members.keys()):
            self.sites.rows[name] = min(known[name]["train_rows"], members[name].rows)

    def _deliver(self, names: list[str], result: Result) -> None:
        reached, owed = self.sites.deliver(names, result), self.jobs.named(self.job.run).undelivered
        self.jobs.amend(self.job.run, undelivered=tuple(name for name in owed if name not in reached))


def _say_round(event: Event, settings: Settings) -> None:
    score = f" Validation F1 {each['weighted_f1']:.3f}." if (each := event["validation"]) else ""
    amiss = "".join(
        f" {name}: {site.get('rejected') or site['status']}."
        for name, site in event["sites"].items()
        if site["status"] not in ("accepted", "resting")
    )
    log.info(
        "Round %d of %d had %d updates.%s%s", event["round"], settings.rounds, event["updates"], score, amiss
    )
