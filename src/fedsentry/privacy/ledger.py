"""A real site's record of the privacy that it has spent. Nothing is released before it is on disk."""

import hashlib
import json
from collections.abc import Callable
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from filelock import FileLock
from pydantic import TypeAdapter

from fedsentry.algorithms.parts import Vector
from fedsentry.errors import FedsentryError
from fedsentry.features.summary import Summary
from fedsentry.privacy.accounting import Terms
from fedsentry.runs import storage

FORMAT = 1
_NAME = "ledger.json"
_ROUNDING = 1 + 1e-9


class OverBudgetError(FedsentryError):
    pass


@dataclass(frozen=True)
class Ledger:
    """A job pays its whole ε and δ when it is admitted, and those of all jobs add up."""

    folder: Path
    max_epsilon: float | None
    max_delta: float

    def spent(self) -> tuple[float, float]:
        jobs = self._jobs().values()
        return sum(job["epsilon"] for job in jobs), sum(job["delta"] for job in jobs)

    def admit(self, job: str, terms: Terms | None) -> "Account | None":
        """The job's account. The same job on the same terms pays once."""
        if terms is None:
            if self.max_epsilon is None:
                return None
            raise OverBudgetError(
                f"This site takes only private jobs, up to ε = {self.max_epsilon:g} in all. Pass --epsilon."
            )
        key = hashlib.sha256(repr((job, *asdict(terms).values())).encode()).hexdigest()[:32]
        with self._locked():
            if key not in (jobs := self._jobs()):
                self._check_room(terms)
                storage.save_json(
                    self.folder / _NAME,
                    {"format": FORMAT, "jobs": jobs | {key: {"job": job, **asdict(terms)}}},
                )
        return Account(self.folder / key, terms)

    def _check_room(self, terms: Terms) -> None:
        if self.max_epsilon is None:
            return
        asked, limits = {"ε": terms.epsilon, "δ": terms.delta}, (self.max_epsilon, self.max_delta)
        for (name, wanted), spent, most in zip(asked.items(), self.spent(), limits, strict=True):
            if spent + wanted > most * _ROUNDING:
                raise OverBudgetError(
                    f"The job asks for {name} = {wanted:g}, and this site has {max(most - spent, 0):g}"
                    f" of its {most:g} left. Ask for less."
                )

    def _jobs(self) -> dict[str, dict[str, Any]]:
        if not (path := self.folder / _NAME).exists():
            return {}
        content = storage.load_json(path)
        storage.check_format(path, content.get("format"), FORMAT)
        return dict(content["jobs"])

    def _locked(self) -> FileLock:
        with storage.writing(self.folder):
            self.folder.mkdir(parents=True, exist_ok=True)
        return FileLock(self.folder / ".lock")


@dataclass(frozen=True)
class Account:
    """What one job has had. Asked the same again, a site repeats its answer, which costs nothing."""

    folder: Path
    terms: Terms

    def summary(self, release: Callable[[], Summary]) -> Summary:
        path, codec = self.folder / "summary.safetensors", TypeAdapter(Summary)
        if not path.exists():
            storage.save_arrays(path, {}, FORMAT, codec.dump_json(release()).decode())
        return codec.validate_json(storage.load_arrays(path, FORMAT)[1])

    def steps(self, question: str, steps: int, take: Callable[[], Vector]) -> Vector | None:
        """The model after `steps` more steps, or None if the job has had all that it paid for."""
        path = self.folder / "steps.safetensors"
        last: dict[str, Any] = {"steps": 0}
        if path.exists():
            arrays, about = storage.load_arrays(path, FORMAT)
            if (last := json.loads(about))["question"] == question:
                return arrays["model"]
        if (taken := last["steps"] + steps) > self.terms.steps:
            return None
        try:
            model = take()
        except Exception:
            # The rows were used. A failure that some row causes could else be asked for without end.
            storage.save_arrays(path, {}, FORMAT, json.dumps({"question": None, "steps": taken}))
            raise
        storage.save_arrays(
            path, {"model": model}, FORMAT, json.dumps({"question": question, "steps": taken})
        )
        return model
