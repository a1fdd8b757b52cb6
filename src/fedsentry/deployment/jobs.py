"""The federation's jobs, as files. Commands and the coordinator meet here, so no port is open for control."""

import logging
import secrets
import time
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from fedsentry.algorithms import BASELINES
from fedsentry.deployment.files import JobRecord, Name, checked_name, editing
from fedsentry.deployment.messages import NOT_IN_A_JOB
from fedsentry.errors import FedsentryError, listing, suggestion
from fedsentry.runs.folder import RunFolder
from fedsentry.settings import Settings
from fedsentry.simulation.inputs import with_data
from fedsentry.training.idle import check_used
from fedsentry.training.recipes import resolve

log = logging.getLogger(__name__)
_AT_THE_COORDINATOR = {"start_from", "threads", "engine"}


class Submission(JobRecord):
    run: Name
    submitted: float
    state: Literal["queued", "stopped", "failed", "finished"] = "queued"  # `queued` until it has ended
    error: str = ""
    undelivered: tuple[str, ...] = ()  # sites that have yet to get the model


@dataclass(frozen=True)
class Jobs:
    path: Path  # the federation's folder

    def all(self) -> list[Submission]:
        return sorted(
            map(Submission.load, (self.path / "jobs").glob("*.json")), key=lambda job: job.submitted
        )

    def named(self, run: str) -> Submission:
        if not self._file(run).exists():
            known = [job.run for job in self.all()]
            raise FedsentryError(
                f"There is no run {run!r}. {suggestion(run, known) if known else 'Submit one first.'}"
            )
        return Submission.load(self._file(run))

    def folder(self, run: str) -> RunFolder:
        return RunFolder(self.path / "runs" / run)

    def submit(self, run: str, given: Mapping[str, Any], config: Mapping[str, Any]) -> Submission:
        """What `config` says about data is passed over, so that a simulation's config.toml serves."""
        local = NOT_IN_A_JOB - _AT_THE_COORDINATOR
        if refused := sorted(local & given.keys()):
            raise FedsentryError(
                f"A job cannot set {listing(refused)}: each site names and reads its own data. "
                "Leave that out."
            )
        shared = {name: value for name, value in config.items() if name not in local}
        given = with_data(given, None, None)
        settings = resolve(given | {"engine": "flare"}, shared)
        check_used(given, shared, [settings])
        in_file = Settings.checked(config).model_dump(exclude_defaults=True)
        if passed_over := sorted(local & in_file.keys()):
            log.warning(
                "The job leaves out the file's %s: each site reads its own data.", listing(passed_over)
            )
        if settings.algorithm in BASELINES:
            raise FedsentryError(
                f"{settings.algorithm} is a baseline for simulations. Choose another algorithm."
            )
        job = Submission(
            run=checked_name(run, "run"),
            id=secrets.token_hex(8),
            submitted=time.time(),
            settings=settings.model_dump(mode="json"),
        )
        with editing(self.path):
            if self._file(run).exists() or self.folder(run).path.exists():
                raise FedsentryError(f"There is a run {run} already. Choose another name, or resume it.")
            job.save(self._file(run))
        return job

    def stop(self, run: str | None) -> str:
        """The run in progress, if none is named. Returns its name."""
        queued = [job.run for job in self.all() if job.state == "queued"]
        if not (run or queued):
            raise FedsentryError("No run is in progress or waiting. `coordinator status` lists them.")
        job = self.named(run or next((name for name in queued if self.folder(name).running), queued[0]))
        if job.state != "queued":
            raise FedsentryError(
                f"The run {job.run} has {job.state} already. `coordinator status` lists all."
            )
        self.amend(job.run, state="stopped")
        if self.folder(job.run).running:
            self.folder(job.run).ask_to_stop()
        return job.run

    def resume(self, run: str, changes: Mapping[str, Any]) -> None:
        job = self.named(run)
        if job.state in ("queued", "finished"):
            raise FedsentryError(
                f"The run {run} is {job.state}. Only a stopped or failed run can be resumed."
            )
        if self.folder(run).running:
            raise FedsentryError(f"The run {run} is still stopping. Try again when its round has ended.")
        settings = Settings.checked(job.settings | dict(changes)).model_dump(mode="json")
        self.amend(run, state="queued", error="", settings=settings)

    def amend(self, run: str, **changes: object) -> None:
        with editing(self.path):
            self.named(run).model_copy(update=changes).save(self._file(run))

    def _file(self, run: str) -> Path:
        return self.path / "jobs" / f"{checked_name(run, 'run')}.json"
