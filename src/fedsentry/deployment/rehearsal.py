"""`train --engine flare`: this process coordinates, and each site is a process that dials it over TLS."""

import math
import os
import subprocess
import sys
import tempfile
import threading
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any

from fedsentry.deployment.attendance import Attendance
from fedsentry.deployment.authority import Authority
from fedsentry.deployment.enrolment import SiteFolder
from fedsentry.deployment.messages import Result, job_for
from fedsentry.deployment.parcel import Parcel
from fedsentry.deployment.remote import RemoteSites, StoppedError
from fedsentry.deployment.rounds import RemoteRounds
from fedsentry.deployment.service import LOOPBACK
from fedsentry.deployment.switchboard import Switchboard
from fedsentry.engines.codec import encode
from fedsentry.errors import FedsentryError
from fedsentry.runs.folder import RunFolder
from fedsentry.simulation.federation import Federation
from fedsentry.simulation.simulate import on_threads
from fedsentry.training.finishing import Finished
from fedsentry.training.loop import OnRound
from fedsentry.training.site import Site

MOST_SITES = 64
_MOST_STARTS = 4


def on_flare(
    federation: Federation, folder: RunFolder, on_round: OnRound | None
) -> tuple[Finished | None, dict[str, Any]]:
    settings = federation.plan.settings
    if settings.algorithm == "alone":  # no message would cross
        return on_threads(federation, folder, on_round)
    if len(federation.sites) > MOST_SITES:
        raise FedsentryError(
            f"--engine flare starts a process for each site, and {MOST_SITES} at most. "
            "Use fewer --sites in another --out, or --engine local."
        )
    with ExitStack() as stack:
        keys = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="fedsentry-")))
        authority = Authority.create(keys / "federation", LOOPBACK)
        # A site's name may be any text, and a certificate's may not.
        cast = {str(n + 1): site for n, site in enumerate(federation.sites)}
        for number, site in cast.items():
            identity = SiteFolder.create(keys / number, number, authority.invitation)
            identity.install(authority.approve(identity.request(), sum(map(len, site.holdings))))
        names = {number: site.name for number, site in cast.items()}
        board = stack.enter_context(Switchboard(authority, (LOOPBACK, 0), names))
        address, processes = f"{LOOPBACK}:{board.address[1]}", []
        for number, site in cast.items():
            arguments = [str(keys / number), str(folder.path / "sites" / number), address]
            processes.append(SiteProcess(site, settings.model, arguments))
            stack.callback(processes[-1].end)

        def supervise() -> None:
            for name, reason in attendance.refusing().items():
                raise FedsentryError(f"{name} cannot take part. {reason}")
            for process in processes:
                process.keep_running()

        attendance = Attendance(board, job_for("0" * 16, "rehearsal", settings), supervise)
        return _play(federation, RemoteSites(attendance, settings, folder), on_round)


def _play(
    federation: Federation, sites: RemoteSites, on_round: OnRound | None
) -> tuple[Finished | None, dict[str, Any]]:
    sites.rows.update({site.name: site.rows for site in federation.sites})
    sites.prepare(federation.plan)
    try:
        sites.gather(lambda: sites.rows, sites.attendance.ready, math.inf)
        shared, summary = RemoteRounds(sites, federation.test_examples, lambda: None).run(on_round)
    except StoppedError:
        raise FedsentryError(
            "The run was stopped before its sites were ready. Go on with --resume."
        ) from None
    except FedsentryError as error:
        sites.show("error", message=str(error))
        raise
    assert shared  # only `alone` has no shared model
    sites.deliver(sites.rows, Result(shared.card, shared.model))
    return shared, summary


class SiteProcess:
    def __init__(self, site: Site, model: str, arguments: list[str]) -> None:
        self.site, self.model, self.arguments, self.starts = site, model, arguments, 0
        self._start()

    def keep_running(self) -> None:
        if (status := self.process.poll()) is None:
            return
        if self.starts == _MOST_STARTS:
            raise FedsentryError(
                f"The process of {self.site.name} ended {self.starts} times, last with status {status}. "
                "If memory ran out, use fewer --sites; else go on with --resume."
            )
        self.end()
        self._start()

    def end(self) -> None:
        self.process.kill()
        self.process.wait()
        self.handing.join()
        with suppress(BrokenPipeError):
            self.pipe.close()

    def _start(self) -> None:
        self.starts += 1
        self.process = subprocess.Popen(
            [sys.executable, "-P", "-m", "fedsentry.deployment.understudy", *self.arguments],
            stdin=subprocess.PIPE,
            # So that it finds the user's own model wherever this process did.
            env=os.environ | {"PYTHONPATH": os.pathsep.join(str(Path(each).absolute()) for each in sys.path)},
            start_new_session=True,  # Ctrl-C is for the coordinator alone
        )
        assert self.process.stdin
        self.pipe = self.process.stdin
        self.handing = threading.Thread(target=self._hand_over, daemon=True)
        self.handing.start()

    def _hand_over(self) -> None:
        packed = encode(Parcel.of(self.site, self.model))
        with suppress(BrokenPipeError):
            self.pipe.write(len(packed).to_bytes(8))
            self.pipe.write(packed)
            self.pipe.flush()
