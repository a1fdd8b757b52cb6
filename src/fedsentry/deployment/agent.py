"""The process at a site. It dials the coordinator, answers what it is asked, and logs all that it sends."""

import json
import logging
import queue
import ssl
import time
from contextlib import suppress

import psutil

from fedsentry.deployment import certificates, messages
from fedsentry.deployment.certificates import COORDINATOR
from fedsentry.deployment.enrolment import SiteFolder
from fedsentry.deployment.files import FORMAT, serving
from fedsentry.deployment.messages import Envelope, Hello, Job, Refusal, Result, Usage
from fedsentry.deployment.own_data import read_holdings
from fedsentry.deployment.papers import host_and_port
from fedsentry.deployment.participation import Participation, Premises
from fedsentry.deployment.policy import RefusedError, SiteSettings
from fedsentry.engines.codec import MalformedError, decode
from fedsentry.engines.flare.driver import Dialling, Line, UnwelcomeError
from fedsentry.engines.flare.end import End
from fedsentry.errors import FedsentryError
from fedsentry.privacy.accounting import require_accountant
from fedsentry.runs import storage
from fedsentry.settings import Settings
from fedsentry.training.protocol import Task

log = logging.getLogger(__name__)
FAILED = "The site met an error. Its own log says which."
_MOST_WAITING = 8
_RENEW = "fedsentry site renew"


def serve_site(folder: SiteFolder, own: SiteSettings, once: bool = False) -> None:
    """Take part in the coordinator's jobs for good, or until one has ended."""
    name = folder.membership.name
    if not folder.identity.exists():
        raise FedsentryError(f"{name} has no certificate yet. Install the operator's with `site install`.")
    certificates.check_life(folder.identity, _RENEW)
    premises = Premises(name, own, folder.path, lambda job: read_holdings(name, own, job))
    if own.max_epsilon:
        require_accountant()
    with serving(folder.path, "site"):
        # A mistake in the data should stop this command, and not surface days later in a job.
        rows = sum(map(len, premises.holdings(Settings())))
        if own.max_epsilon and not any(map(len, premises.holdings(Settings(epsilon=1)))):
            raise FedsentryError(
                "A private job would find no labelled row. To label by file names, --drop the label column."
            )
        log.info("%s holds %s rows.", name, f"{rows:,}")
        Agent(folder, premises).serve(once)


class Agent:
    def __init__(self, folder: SiteFolder, premises: Premises) -> None:
        self.premises, self.identity, membership = premises, folder.identity, folder.membership
        self.address = premises.own.coordinator or membership.invitation.address
        self.part: Participation | None = None
        self.inbox: queue.Queue[bytes | Hello | Exception] = queue.Queue(_MOST_WAITING)
        self.meter, self.trouble = Meter(), ""
        dialling = Dialling(
            host_and_port(self.address),
            COORDINATOR,
            lambda: certificates.tls(folder.identity, membership.invitation.authority, listening=False),
            self._post,
        )
        self.end = End(membership.name, dialling, self._on_message, self._on_change)

    def serve(self, once: bool) -> None:
        with self.end:
            while True:
                match self.inbox.get():
                    case Exception() as error:
                        self._complain(error)
                    case Hello() as hello:
                        log.info("Connected to the coordinator at %s.", self.address)
                        self.trouble = ""
                        self._send(hello, 0, {})
                    case bytes() as payload:
                        if self._respond(payload) and once:
                            return

    def answer(self, question: object) -> object:
        if isinstance(question, Job) and not (self.part and self.part.job == question):
            self.part = None  # frees the last job's rows before these are read
            self.part = Participation(self.premises, question)
            log.info("registering: run %s, %s", question.run, self.part.settings.algorithm)
        if not self.part:
            raise RefusedError("The site was asked to work before it was given a job.")
        if isinstance(question, Task):
            log.info("training: run %s, round %d", self.part.job.run, question.round)
        return self.part.answer(question)

    def _respond(self, payload: bytes) -> bool:
        """Whether that ended a run."""
        try:
            envelope = decode(Envelope, payload)
        except MalformedError:
            return False
        usage, question = {"syncing": self.meter.lap()}, None
        try:
            question = messages.opened(envelope, messages.QUESTIONS)
            answer = self.answer(question)
        except (RefusedError, MalformedError) as error:
            reason = (
                str(error) if isinstance(error, RefusedError) else f"The coordinator's message is {error}."
            )
            log.error("error: %s", reason)
            answer, self.part = Refusal(reason, lasting=True), None
        except Exception as error:
            log.error("error: %s", error, exc_info=not isinstance(error, FedsentryError))
            answer, self.part = Refusal(FAILED, lasting=False), None
        usage[messages.phase_of(envelope.kind)] = self.meter.lap()
        # Time and memory grow with the rows, and no budget covers them.
        if not self.part or self.part.settings.epsilon:
            usage = {}
        self._send(answer, envelope.number, usage, question.round if isinstance(question, Task) else None)
        return isinstance(question, Result) and not isinstance(answer, Refusal)

    def _send(self, message: object, number: int, usage: dict[str, Usage], round_: int | None = None) -> None:
        payload, path = messages.sealed(message, number, usage), self.premises.folder / "sent.jsonl"
        entry = {"format": FORMAT, "time": round(time.time(), 3), "kind": messages.kind_of(message)}
        entry |= {"bytes": len(payload), "run": self.part.job.run if self.part else None, "round": round_}
        # Logged first: what cannot be logged is not sent.
        with storage.writing(path), path.open("a") as file:
            file.write(json.dumps(entry) + "\n")
        self.end.send(COORDINATOR, payload)

    def _complain(self, error: Exception) -> None:
        if isinstance(error, UnwelcomeError):
            raise FedsentryError(
                f"The coordinator at {self.address} refuses this site's certificate: it was revoked. "
                "Ask the operator, and request another with `site renew`."
            )
        if isinstance(error, ssl.SSLCertVerificationError):
            trouble = (
                f"{self.address} does not prove to be this federation's coordinator ({error.verify_message})"
            )
        else:
            trouble = f"No connection to the coordinator at {self.address} ({str(error) or 'timed out'})"
        if trouble != self.trouble:
            certificates.check_life(self.identity, _RENEW)
            log.warning("%s. Trying again until it works.", trouble)
        self.trouble = trouble

    def _post(self, item: bytes | Hello | Exception) -> None:
        if self.inbox.full():
            with suppress(queue.Empty):
                self.inbox.get_nowait()
        self.inbox.put_nowait(item)

    def _on_message(self, line: Line, payload: bytes) -> None:
        self._post(payload)

    def _on_change(self, connected: bool) -> None:
        if connected:
            self._post(Hello())


class Meter:
    def __init__(self) -> None:
        self.process = psutil.Process()
        self.last = self._clocks()

    def lap(self) -> Usage:
        """What this process has used since the last lap."""
        (began, spent), self.last = self.last, self._clocks()
        return Usage(self.last[0] - began, self.last[1] - spent, self.process.memory_info().rss)

    def _clocks(self) -> tuple[float, float]:
        # psutil counts CPU time in steps of 10 ms, which is more than many phases take.
        return time.monotonic(), time.process_time()
