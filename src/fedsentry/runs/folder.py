"""A run folder, which is safe to kill at any moment."""

import json
import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from fedsentry.algorithms.parts import State
from fedsentry.errors import FedsentryError
from fedsentry.runs import storage
from fedsentry.runs.config import read_toml, write_config
from fedsentry.settings import Settings

FORMAT = 1
Event = dict[str, Any]
_LOCK = ".lock"


@dataclass(frozen=True)
class RunFolder:
    path: Path

    @property
    def started(self) -> bool:
        return (self.path / "config.toml").is_file() and (self.path / "run.json").is_file()

    @property
    def finished(self) -> bool:
        return self.started and (self.path / "summary.json").is_file()

    def check_unused(self) -> None:
        if self.started:
            raise FedsentryError(f"{self.path} holds a run already. Choose another --out, or pass --resume.")
        # What a run leaves when it is killed while it starts.
        leftovers = {_LOCK, "run.json"} if (self.path / _LOCK).exists() else set()
        if self.path.exists() and (
            not self.path.is_dir()
            or any(
                each.name not in leftovers and each.suffix != storage.PARTIAL for each in self.path.iterdir()
            )
        ):
            raise FedsentryError(f"{self.path} exists and is not an empty folder. Choose another --out.")

    @contextmanager
    def locked(self) -> Iterator[None]:
        lock = FileLock(self.path / _LOCK, timeout=0)
        with storage.writing(self.path):
            self.path.mkdir(parents=True, exist_ok=True)
            try:
                lock.acquire()
            except Timeout:
                raise FedsentryError(
                    f"Another process is training in {self.path}. Wait, or choose another --out."
                ) from None
        try:
            yield
        finally:
            lock.release()

    def start(self, settings: Settings, facts: dict[str, Any]) -> None:
        """`facts` are what was fixed before round one, and what a resumed run must keep to."""
        storage.save_json(self.path / "run.json", {"format": FORMAT, **facts})
        write_config(self.path / "config.toml", settings)

    def config(self) -> dict[str, Any]:
        return read_toml(self.path / "config.toml")

    def facts(self) -> dict[str, Any]:
        return self._versioned("run.json")

    def summary(self) -> dict[str, Any]:
        return self._versioned("summary.json")

    def finish(self, summary: dict[str, Any]) -> None:
        storage.save_json(self.path / "summary.json", {"format": FORMAT, **summary})

    def commit(self, state: State, event: Event) -> None:
        """Save a finished round. The checkpoint carries its event, in case the append never happens."""
        line = json.dumps(event, allow_nan=False, separators=(",", ":"))
        storage.save_arrays(self.path / "checkpoint.safetensors", state, FORMAT, line)
        self._append(line)

    def restore(self) -> tuple[State, Event] | None:
        """The state and the event of the last finished round."""
        if not (self.path / "checkpoint.safetensors").exists():
            return None
        state, line = storage.load_arrays(self.path / "checkpoint.safetensors", FORMAT)
        event = json.loads(line)
        with storage.writing(self.path), (self.path / "events.jsonl").open("ab+") as file:
            file.seek(0)
            file.truncate(sum(len(each) for each in file if each.endswith(b"\n")))
        if not any(each["round"] == event["round"] for each in self.rounds()):
            self._append(line)
        return state, event

    def rounds(self) -> Iterator[Event]:
        """The finished rounds' events. A last line that is still being written is not one."""
        path = self.path / "events.jsonl"
        if not path.exists():
            return
        with path.open("rb") as file:
            try:
                events = (json.loads(line) for line in file if line.endswith(b"\n"))
                yield from (event for event in events if event["event"] == "round")
            except (ValueError, KeyError) as error:
                raise storage.damaged(path, error) from None

    def _append(self, line: str) -> None:
        path = self.path / "events.jsonl"
        with storage.writing(path), path.open("ab") as file:
            file.write(line.encode() + b"\n")
            file.flush()
            os.fsync(file.fileno())

    def _versioned(self, name: str) -> dict[str, Any]:
        content: dict[str, Any] = storage.load_json(self.path / name)
        storage.check_format(self.path / name, content.get("format"), FORMAT)
        return content
