"""A run folder, which is safe to kill at any moment."""

import json
import os
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import msgspec
from filelock import FileLock, Timeout
from numpy.typing import NDArray

from fedsentry.errors import FedsentryError
from fedsentry.runs import storage
from fedsentry.runs.config import FORMAT, read_config, write_config
from fedsentry.settings import Settings

Event = dict[str, Any]
State = dict[str, NDArray[Any]]
_LOCK, _STOP = ".lock", ".stop"


@dataclass(frozen=True)
class RunFolder:
    path: Path

    @property
    def started(self) -> bool:
        return (self.path / "config.toml").is_file() and (self.path / "run.json").is_file()

    @property
    def finished(self) -> bool:
        """A run that was stopped has a summary too, and may go on."""
        return self.started and (self.path / "summary.json").is_file() and not self.summary()["stopped"]

    @property
    def running(self) -> bool:
        if not (self.path / _LOCK).exists():
            return False
        try:
            with FileLock(self.path / _LOCK, timeout=0):
                return False
        except Timeout:
            return True
        except OSError:  # a folder that may only be read
            return False

    @property
    def stop_asked(self) -> bool:
        return (self.path / _STOP).exists()

    def ask_to_stop(self) -> None:
        """The run ends after the round that it is in, with a model and a summary."""
        storage.save_text(self.path / _STOP, "")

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
        # `running` holds the lock for a moment.
        lock = FileLock(self.path / _LOCK, timeout=0.5)
        with storage.writing(self.path):
            self.path.mkdir(parents=True, exist_ok=True)
            try:
                lock.acquire()
            except Timeout:
                raise FedsentryError(
                    f"Another process is training in {self.path}. Wait, or choose another --out."
                ) from None
        try:
            with storage.writing(self.path):
                (self.path / _STOP).unlink(missing_ok=True)
                self._drop_torn_event()
            yield
        finally:
            lock.release()

    def start(self, settings: Settings, facts: dict[str, Any]) -> None:
        """`facts` are what was fixed before round one, and what a resumed run must keep to."""
        storage.save_json(self.path / "run.json", {"format": FORMAT, **facts})
        write_config(self.path / "config.toml", settings)

    def config(self) -> dict[str, Any]:
        """The run's settings, in today's format."""
        return read_config(self.path / "config.toml")

    def facts(self) -> dict[str, Any]:
        return self._versioned("run.json")

    def summary(self) -> dict[str, Any]:
        return self._versioned("summary.json")

    def finish(self, summary: dict[str, Any]) -> None:
        storage.save_json(self.path / "summary.json", {"format": FORMAT, **summary})

    def commit(self, state: State, event: Event) -> None:
        """Save a finished round. The checkpoint carries its event, in case the append never happens."""
        line = _line(event)
        storage.save_arrays(self.path / "checkpoint.safetensors", state, FORMAT, line)
        self._append(line)

    def log(self, event: Event) -> None:
        """Append an event that is no round, such as a change of phase."""
        self._append(_line(event), durable=False)

    def restore(self) -> tuple[State, Event] | None:
        """The state and the event of the last finished round."""
        if not (self.path / "checkpoint.safetensors").exists():
            return None
        state, line = storage.load_arrays(self.path / "checkpoint.safetensors", FORMAT)
        event = json.loads(line)
        if not any(each["round"] == event["round"] for each in self.rounds()):
            self._append(line)
        return state, event

    def rounds(self) -> Iterator[Event]:
        return (event for event in self.events() if event.get("event") == "round")

    def events(self) -> Iterator[Event]:
        """A last line that is still being written is no event."""
        path = self.path / "events.jsonl"
        if not path.exists():
            return
        with path.open("rb") as file:
            try:
                yield from (msgspec.json.decode(line, type=dict) for line in file if line.endswith(b"\n"))
            except (ValueError, RecursionError, msgspec.DecodeError) as error:
                raise storage.damaged(path, error) from None

    def _drop_torn_event(self) -> None:
        if (path := self.path / "events.jsonl").exists():
            with path.open("rb+") as file:
                file.truncate(sum(len(each) for each in file if each.endswith(b"\n")))

    def _append(self, line: str, durable: bool = True) -> None:
        path = self.path / "events.jsonl"
        with storage.writing(path), path.open("ab") as file:
            file.write(line.encode() + b"\n")
            file.flush()
            if durable:
                os.fsync(file.fileno())

    def _versioned(self, name: str) -> dict[str, Any]:
        content = storage.load_json(self.path / name)
        if not isinstance(content, dict):
            raise storage.damaged(self.path / name, "it holds no JSON object")
        storage.check_format(self.path / name, content.get("format"), FORMAT)
        return content


def _line(event: Event) -> str:
    return storage.to_json(event | {"time": round(time.time(), 3)}).decode()
