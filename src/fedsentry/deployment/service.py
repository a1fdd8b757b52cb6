"""The coordinator's process. It works through the jobs in order, and goes on where it was killed."""

import logging
from contextlib import ExitStack
from weakref import WeakKeyDictionary

from fedsentry.console.metrics import serving_run
from fedsentry.deployment import certificates, status
from fedsentry.deployment.authority import Authority
from fedsentry.deployment.conducting import Conductor
from fedsentry.deployment.files import serving
from fedsentry.deployment.jobs import Jobs, Submission
from fedsentry.deployment.papers import host_and_port
from fedsentry.deployment.switchboard import Caller, Switchboard
from fedsentry.errors import FedsentryError

log = logging.getLogger(__name__)
LOOPBACK = "127.0.0.1"
_RENEW = "fedsentry federation renew"


def serve_federation(
    authority: Authority, listen: str | None, models: list[str], once: bool, metrics: int | None
) -> None:
    """For good, or until one job has ended."""
    certificates.check_life(authority.identity, _RENEW)
    host, port = host_and_port(authority.invitation.address)
    address = host_and_port(listen or LOOPBACK, port)
    with (
        serving(authority.path, "coordinator"),
        Switchboard(authority, address) as board,
        ExitStack() as watching,
    ):
        service = Service(board, models)

        def watch(run: str) -> None:
            watching.close()
            if metrics:
                watching.enter_context(serving_run(service.jobs.folder(run).path, metrics))

        # Between runs the metrics are the latest one's. A port that is taken shows now, not at the first job.
        watch(next((job.run for job in reversed(service.jobs.all())), "none"))
        service.publish()
        log.info("Listening on %s:%d.", *board.address)
        if not listen and host not in (LOOPBACK, "localhost"):
            log.warning("Only this machine can connect. To let sites reach %s, pass --listen 0.0.0.0.", host)
        while True:
            job = service.next_job()
            certificates.check_life(authority.identity, _RENEW)
            watch(job.run)
            service.conductor(job).conduct()
            if once:
                if error := service.jobs.named(job.run).error:
                    raise FedsentryError(error)
                return


class Service:
    def __init__(self, board: Switchboard, models: list[str]) -> None:
        self.board, self.models, self.jobs = board, models, Jobs(board.authority.path)
        self._published: dict[str, str] | None = None
        self._offered: WeakKeyDictionary[Caller, set[str]] = WeakKeyDictionary()

    def conductor(self, job: Submission) -> Conductor:
        return Conductor(self.board, self.jobs, job, self.models, self.publish)

    def next_job(self) -> Submission:
        """Until there is one, hand finished models to the sites that missed them."""
        while True:
            jobs = self.jobs.all()
            if queued := [job for job in jobs if job.state == "queued"]:
                log.info("Starting the run %s.", queued[0].run)
                return queued[0]
            for job in jobs:
                for name in job.undelivered:
                    self._offer(job, name)
            self.board.answers()
            self.publish()

    def publish(self) -> None:
        connected = {name: caller.trouble for name, caller in self.board.callers.items()}
        if connected != self._published:
            presence = status.Presence(listening="{}:{}".format(*self.board.address), connected=connected)
            presence.save(self.jobs.path / status.FILE)
            self._published = connected

    def _offer(self, job: Submission, name: str) -> None:
        """Once a connection, since a site that refuses would refuse again."""
        caller = self.board.callers.get(name)
        if caller and not caller.question and job.id not in self._offered.setdefault(caller, set()):
            self._offered[caller].add(job.id)
            try:
                self.conductor(job).deliver_late(name)
            except FedsentryError as error:
                log.warning("Cannot give %s the model of %s: %s", name, job.run, error)
