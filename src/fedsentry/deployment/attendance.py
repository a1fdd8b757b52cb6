"""Who takes part in a job. A site that connects, at any time, is given the job and then the plan."""

import logging
import math
import time
from collections.abc import Callable
from dataclasses import asdict

from fedsentry.deployment import messages, vetting
from fedsentry.deployment.messages import Done, Job, Prepare, Refusal, Registration
from fedsentry.deployment.switchboard import Answer, Caller, Switchboard
from fedsentry.engines.codec import MalformedError

log = logging.getLogger(__name__)
_SECONDS_BEFORE_RETRY = 10
_LONGEST_REASON = 2_000

# By phase, then by measure.
Resources = dict[str, dict[str, float]]


class Attendance:
    def __init__(self, board: Switchboard, job: Job, on_poll: Callable[[], None]) -> None:
        self.board, self.job, self.on_poll = board, job, on_poll
        self.plan: Prepare | None = None
        self.only: str | None = None  # the one site to give the job to, if not all
        self.registrations: dict[str, Registration] = {}
        self.resources: dict[str, Resources] = {}  # since they were last taken
        self._registered: set[Caller] = set()
        self._prepared: set[Caller] = set()
        self._retry_at: dict[Caller, float] = {}

    def registered(self) -> list[str]:
        return [name for name, caller in self.board.callers.items() if caller in self._registered]

    def ready(self) -> dict[str, Caller]:
        return {name: caller for name, caller in self.board.callers.items() if caller in self._prepared}

    def refusing(self) -> dict[str, str]:
        return {name: each.trouble for name, each in self.board.callers.items() if each in self._retry_at}

    def poll(self) -> list[tuple[Answer, object]]:
        """Move each newcomer a step on. Returns the other answers that came, each with its content."""
        for name, caller in self.board.callers.items():
            resting = self._retry_at.get(caller, 0) > time.monotonic()
            if caller.question or resting or self.only not in (None, name):
                continue
            if caller not in self._registered:
                self.board.ask(caller, self.job)
            elif self.plan and caller not in self._prepared:
                self.board.ask(caller, self.plan)
        answers = [(answer, self._read(answer)) for answer in self.board.answers()]
        present = set(self.board.callers.values())
        self._registered &= present
        self._prepared &= present
        self._retry_at = {caller: at for caller, at in self._retry_at.items() if caller in present}
        self.on_poll()
        return answers

    def _read(self, answer: Answer) -> object:
        """The answer's content, or None if it is malformed."""
        caller, joining = answer.caller, answer.question is self.job or answer.question is self.plan
        if not (joining or caller in self._registered):
            return None  # to a question of an earlier job
        self._account(answer)
        try:
            content = messages.opened(answer.envelope, messages.ANSWERS)
            if isinstance(content, Refusal):
                self._set_aside(caller, content)
            elif answer.question is self.job:
                self._register(caller, content)
            elif answer.question is self.plan:
                if not isinstance(content, Done):
                    raise MalformedError("not what was asked for")
                self._prepared.add(caller)
                self._retry_at.pop(caller, None)
                caller.trouble = ""
        except MalformedError as error:
            if joining:
                self._set_aside(caller, Refusal(f"Its answer is {error}.", lasting=True))
            return None
        return content

    def _register(self, caller: Caller, content: object) -> None:
        most = self.board.members[caller.name].rows
        self.registrations[caller.name] = vetting.registration(
            content, most, bool(self.job.settings["epsilon"])
        )
        self._registered.add(caller)
        self._retry_at.pop(caller, None)
        if isinstance(content, Registration) and content.train_rows > most:
            log.warning(
                "%s claims %d training rows, and counts for the %d that were approved. "
                "If the claim is true, raise that with `fedsentry federation limit`.",
                *(caller.name, content.train_rows, most),
            )

    def _set_aside(self, caller: Caller, refusal: Refusal) -> None:
        reason = "".join(filter(str.isprintable, refusal.reason[:_LONGEST_REASON]))
        if reason != caller.trouble:
            log.warning("%s takes no part: %s", caller.name, reason)
        caller.trouble = reason
        self._registered.discard(caller)
        self._prepared.discard(caller)
        self._retry_at[caller] = math.inf if refusal.lasting else time.monotonic() + _SECONDS_BEFORE_RETRY

    def _account(self, answer: Answer) -> None:
        phases = self.resources.setdefault(answer.caller.name, {})

        def add(phase: str, memory_bytes: float = 0, **amounts: float) -> None:
            blank = dict.fromkeys(
                ("seconds", "cpu_seconds", "memory_bytes", "bytes_sent", "bytes_received"), 0
            )
            used = phases.setdefault(phase, dict(blank))
            used["memory_bytes"] = max(used["memory_bytes"], memory_bytes)
            used |= {name: round(used[name] + amount, 4) for name, amount in amounts.items()}

        phase = messages.phase_of(messages.kind_of(answer.question))
        add(phase, bytes_sent=answer.bytes_sent, bytes_received=answer.bytes_received)
        for phase, usage in answer.envelope.usage.items():
            if phase in messages.PHASES and all(0 <= each < 2**53 for each in asdict(usage).values()):
                add(phase, **asdict(usage))
