"""The round loop's view of real sites: deadlines, the quorum and phases."""

import logging
import math
import time
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import replace
from typing import Any, TypeVar

from fedsentry.algorithms.parts import Vector
from fedsentry.deployment import messages, vetting
from fedsentry.deployment.attendance import Attendance
from fedsentry.deployment.messages import Done, Prepare, Refusal, Result
from fedsentry.deployment.switchboard import Caller
from fedsentry.errors import listing
from fedsentry.features.summary import Summary
from fedsentry.runs.folder import RunFolder
from fedsentry.settings import Settings
from fedsentry.traffic.labels import in_order
from fedsentry.training.protocol import Evaluation, Plan, Reply, Review, Task

log = logging.getLogger(__name__)
Vetted = TypeVar("Vetted")
# Of the time to the deadline. The rest is for a site's scoring and for the way back.
_FOR_LOCAL_WORK = 0.7


class StoppedError(Exception):
    """The operator stopped the run while it was waiting for sites."""


class RemoteSites:
    def __init__(self, attendance: Attendance, settings: Settings, folder: RunFolder) -> None:
        self.attendance, self.board = attendance, attendance.board
        self.settings, self.folder = settings, folder
        self.rows: dict[str, int] = {}  # the sites of the run, shared with the round loop
        self.round = 0
        self._logged: dict[str, Any] = {}
        self._said = ""

    def summarise(self, encoding: str) -> dict[str, Summary]:
        self.gather(lambda: self.board.members, self.attendance.registered, self.settings.deadline)
        registrations = self.attendance.registrations
        return {name: registrations[name].summary for name in in_order(self.attendance.registered())}

    def prepare(self, plan: Plan, unshared: Sequence[str] = ()) -> None:
        self.plan = plan
        self.attendance.plan = Prepare(plan.card, plan.class_shares, plan.settings.epochs, tuple(unshared))

    def train(self, tasks: Mapping[str, Task]) -> dict[str, Reply]:
        answers = self._ask(tasks, "training", self.settings.quorum)
        self.show("syncing")
        return self._vetted(
            {name: each for name, each in answers.items() if not isinstance(each, Done)}, vetting.reply
        )

    def evaluate(self, model: Vector) -> dict[str, Evaluation]:
        answers = self._ask(dict.fromkeys(self.rows, messages.Evaluate(model)), "evaluating")
        return self._vetted(answers, vetting.evaluation)

    def review(self, model: Vector) -> dict[str, Review]:
        # The alert threshold rests on these, so only a stopped run makes do with whoever is there.
        quorum = 0 if self.folder.stop_asked else self.settings.quorum
        answers = self._ask(dict.fromkeys(self.rows, messages.Calibrate(model)), "stopping", quorum)
        return self._vetted(answers, vetting.review)

    def explain(self, names: Sequence[str], model: Vector, baseline: tuple[float, ...]) -> dict[str, Vector]:
        answers = self._ask(dict.fromkeys(names, messages.Explain(model, baseline)), "stopping")
        return self._vetted(answers, vetting.effects)

    def deliver(self, names: Collection[str], result: Result) -> list[str]:
        """The sites that now hold the model."""
        answers = self._ask(dict.fromkeys(names, result), "stopping")
        return [name for name, answer in answers.items() if isinstance(answer, Done)]

    def gather(
        self, expected: Callable[[], Collection[str]], present: Callable[[], Collection[str]], grace: float
    ) -> None:
        """Wait for a quorum of the expected sites, and then `grace` seconds at most for the rest."""
        ends = math.inf
        while True:
            names = [name for name in expected() if name in self.board.members]
            missing = set(names) - set(present())
            needed = max(1, _share(self.settings.quorum if grace < math.inf else 1, len(names)))
            quorate = len(names) - len(missing) >= needed
            ends = min(ends, time.monotonic() + grace) if quorate else math.inf
            if quorate and (missing <= self.attendance.refusing().keys() or time.monotonic() >= ends):
                return
            if self.folder.stop_asked:
                raise StoppedError
            lack = f"The run needs {needed} of {len(names)} sites." if names else "No site is approved yet."
            self.show("registering", missing, "" if quorate else lack)
            self.attendance.poll()

    def show(self, phase: str, waiting_for: Collection[str] = (), message: str = "") -> None:
        refusing = self.attendance.refusing()
        waiting = list(in_order(waiting_for))
        parts = [message, *(f"{name}: {refusing[name]}" for name in waiting if name in refusing)]
        event = {"event": "phase", "phase": phase, "round": self.round}
        event |= {"connected": list(in_order(self.board.callers)), "waiting_for": waiting}
        event["message"] = " ".join(filter(None, parts))
        if event != self._logged:
            self.folder.log(event)
        whom = f"Waiting for {listing(waiting)}." if waiting else ""
        line = " ".join(filter(None, [f"{phase}: round {self.round}.", message, whom]))
        if line != self._said:
            troubled = message and phase not in ("registering", "stopping")
            log.log(logging.WARNING if troubled else logging.INFO, "%s", line)
        self._logged, self._said = event, line

    def _ask(self, questions: Mapping[str, object], phase: str, quorum: float = 0) -> dict[str, object]:
        """A site that still owes an earlier answer is not asked, so it holds up one round and no more."""
        self.show(phase)
        ends = time.monotonic() + self.settings.deadline
        asked: dict[Caller, object] = {}
        answers: dict[str, object] = {}
        while True:
            members = [name for name in questions if name in self.board.members]
            missing, needed = [name for name in members if name not in answers], _share(quorum, len(members))
            short, ready, now = (
                len(members) - len(missing) < needed,
                self.attendance.ready(),
                time.monotonic(),
            )
            if short and now >= ends and any(name in ready and not ready[name].question for name in missing):
                ends = now + self.settings.deadline
            for name in missing:
                if name in ready and not ready[name].question and now < ends:
                    question = questions[name]
                    if isinstance(question, Task):
                        question = replace(question, seconds=_FOR_LOCAL_WORK * (ends - now))
                    asked[ready[name]] = question
                    self.board.ask(ready[name], question)
            if now >= ends or not any(ready.get(name) in asked for name in missing):
                if not short:
                    return answers
                if self.folder.stop_asked:
                    raise StoppedError
                self.show(phase, missing, f"Below the quorum of {needed} of {len(members)} sites.")
            for answer, content in self.attendance.poll():
                if asked.get(answer.caller) is answer.question:
                    del asked[answer.caller]
                    if not isinstance(content, Refusal):
                        answers[answer.caller.name] = content

    def _vetted(
        self, answers: dict[str, object], vet: Callable[[object, Plan, int], Vetted | None]
    ) -> dict[str, Vetted]:
        members = self.board.members
        vetted = {
            name: vet(answers[name], self.plan, members[name].rows) for name in answers if name in members
        }
        return {name: each for name, each in vetted.items() if each is not None}


def _share(share: float, sites: int) -> int:
    """Rounded up, but 0.6 of 5 sites is 3 although the product is a little more."""
    return math.ceil(round(share * sites, 9))
