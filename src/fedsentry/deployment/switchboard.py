"""The coordinator's connections: who is there, and the one question that each may have open."""

import itertools
import logging
import queue
import secrets
import socket
from collections.abc import Iterator
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from typing import Self

from fedsentry.deployment import certificates, messages
from fedsentry.deployment.authority import Authority, Member
from fedsentry.deployment.messages import Envelope
from fedsentry.engines.codec import MOST_BYTES, MalformedError, decode
from fedsentry.engines.flare.driver import Line, Listening
from fedsentry.engines.flare.end import End
from fedsentry.errors import FedsentryError

log = logging.getLogger(__name__)
_PATIENCE = 0.2
_ROOM_FOR_SCORES = 1 << 20  # a reply is as large as its task, and a confusion matrix more


@dataclass(eq=False)
class Caller:
    """A site on one connection. It is another caller when it has dialled again."""

    name: str
    line: Line
    question: object = None
    question_bytes: int = 0
    number: int | None = None  # of the answer that is still to come
    trouble: str = ""  # why it takes no part


@dataclass(frozen=True)
class Answer:
    caller: Caller
    question: object
    envelope: Envelope
    bytes_sent: int  # by the site
    bytes_received: int


class Switchboard:
    def __init__(self, authority: Authority, address: tuple[str, int], names: dict[str, str] | None = None):
        """`names` gives each site's name in a run, if that is not the one in its certificate."""
        self.authority, self.names, self.address = authority, names or {}, address
        self.members: dict[str, Member] = {}
        self.callers: dict[str, Caller] = {}
        self._lines: dict[str, Caller] = {}  # as the network's thread knows them
        self._arrivals: queue.SimpleQueue[Caller | Answer | None] = queue.SimpleQueue()
        # No answer that was meant for an earlier coordinator can match a question of this one.
        self._numbers = itertools.count(secrets.randbits(48) + 1)
        self._members_version: object = None
        self._exit = ExitStack()

    def __enter__(self) -> Self:
        self._refresh()
        tls = certificates.tls(self.authority.identity, self.authority.invitation.authority, listening=True)
        host, port = self.address
        try:
            sock = socket.create_server(
                self.address, family=socket.AF_INET6 if ":" in host else socket.AF_INET
            )
        except OSError as error:
            raise FedsentryError(
                f"Cannot listen on {host}:{port}: {error.strerror}. Choose another address with --listen."
            ) from None
        self.address = sock.getsockname()[:2]
        driver = Listening(sock, tls, self._admits)
        self.end = self._exit.enter_context(
            End(certificates.COORDINATOR, driver, self._on_message, lambda _: self._arrivals.put(None))
        )
        return self

    def __exit__(self, *_: object) -> None:
        self._exit.close()

    def ask(self, caller: Caller, question: object) -> None:
        number = next(self._numbers)
        payload = messages.sealed(question, number)
        if len(payload) > MOST_BYTES - _ROOM_FOR_SCORES:
            raise FedsentryError(
                f"The model needs messages of {len(payload) >> 20} MiB, and the limit is "
                f"{(MOST_BYTES - _ROOM_FOR_SCORES) >> 20}. Choose a smaller model, or lower `hidden`."
            )
        caller.question, caller.question_bytes, caller.number = question, len(payload), number
        self.end.send(caller.line.peer, payload)

    def answers(self) -> list[Answer]:
        """Wait a moment for something to happen, and bring `members` and `callers` up to date."""
        found = []
        for arrival in self._arrived():
            if isinstance(arrival, Caller):
                log.info("%s has connected.", arrival.name)
                self.callers[arrival.name] = arrival
            elif arrival:
                arrival.caller.question = None
                found.append(arrival)
        self._refresh()
        return [each for each in found if each.caller.name in self.members]

    def _arrived(self) -> Iterator[Caller | Answer | None]:
        with suppress(queue.Empty):
            yield self._arrivals.get(timeout=_PATIENCE)
            for _ in range(self._arrivals.qsize()):
                yield self._arrivals.get_nowait()

    def _refresh(self) -> None:
        if (version := self.authority.members_version()) != self._members_version:
            listed = self.authority.members().items()
            self.members = {self.names.get(name, name): each for name, each in listed if each.certificates}
            self._members_version = version
        for name, caller in list(self.callers.items()):
            if not (name in self.members and self.members[name].holds(caller.line.serial)):
                caller.line.close()
            if caller.line.closing:
                log.info("%s is gone.", name)
                del self.callers[name]

    def _admits(self, name: str, serial: int) -> bool:
        member = self.authority.members().get(name)
        if not (admitted := bool(member and member.holds(serial))):
            log.warning("Refused a revoked certificate of %s.", name)
        return admitted

    def _on_message(self, line: Line, payload: bytes) -> None:
        try:
            envelope = decode(Envelope, payload)
        except MalformedError:
            line.close()
            return
        caller = self._lines.get(line.peer)
        if not caller or caller.line is not line:
            if envelope.kind == "hello" and not line.closing:
                self._lines[line.peer] = caller = Caller(self.names.get(line.peer, line.peer), line)
                self._arrivals.put(caller)
        elif envelope.number == caller.number:
            caller.number = None
            self._arrivals.put(Answer(caller, caller.question, envelope, len(payload), caller.question_bytes))
