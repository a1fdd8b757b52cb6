"""The runs and the files of alerts under a folder. Every path that the console reads comes from here."""

import os
import time
from pathlib import Path

from fedsentry.console.alerts import holds_alerts
from fedsentry.errors import FedsentryError
from fedsentry.report.history import HistoryReader
from fedsentry.report.run import Run, read_run
from fedsentry.report.status import Status, status_of
from fedsentry.report.tail import stamp
from fedsentry.runs.folder import RunFolder
from fedsentry.runs.storage import PARTIAL

MODEL = "model.safetensors"
_SHOWN = ("events.jsonl", "run.json", "config.toml", "summary.json", MODEL, ".stop")
_TOUCHED = (*_SHOWN, ".lock", f"..stop{PARTIAL}")
_RUNS_KEPT = 16


class UnknownError(FedsentryError):
    """Nothing of that name is under the folder."""


class Catalogue:
    """Not for two threads at once: asking whether a run is running takes its lock for a moment."""

    def __init__(self, root: Path) -> None:
        self.root = root.resolve()
        self._runs: dict[str, Path] = {}
        self._alerts: dict[str, Path] = {}
        self._next_search = 0.0
        self._sniffed: dict[Path, tuple[object, bool]] = {}
        self._statuses: dict[str, tuple[object, Status]] = {}
        self._readers: dict[str, HistoryReader] = {}  # the most recently used last

    def names(self) -> list[str]:
        self._search()
        return list(self._runs)

    def alert_files(self) -> dict[str, Path]:
        self._search()
        return {name: path for name, path in self._alerts.items() if self._inside(path)}

    def folder(self, name: str) -> RunFolder:
        """`name` is only ever looked up, never joined to a path."""
        if name not in self._runs:
            self._search()
        if (path := self._runs.get(name)) is None or not path.is_dir():
            raise UnknownError(f"There is no run {name!r} under this console's folder.")
        links = (each for file in _TOUCHED if (each := path / file).is_symlink())
        if not all(map(self._inside, (path, *links))):
            raise UnknownError(f"A file of the run {name!r} links out of this console's folder. Copy it in.")
        return RunFolder(path)

    def version(self, name: str) -> object:
        """Changes whenever what is shown of the run does."""
        try:
            folder = self.folder(name)
        except UnknownError:
            return None
        return folder.running, *(stamp(folder.path / file) for file in _SHOWN)

    def status(self, name: str) -> Status:
        version, kept = self.version(name), self._statuses.get(name)
        if kept is None or kept[0] != version:
            kept = self._statuses[name] = version, status_of(self.folder(name).path)
        return kept[1]

    def run(self, name: str) -> Run:
        path = self.folder(name).path
        reader = self._readers.pop(name) if name in self._readers else HistoryReader(path)
        self._readers[name] = reader
        if len(self._readers) > _RUNS_KEPT:
            del self._readers[next(iter(self._readers))]
        return read_run(path, self.title(name), reader)

    def title(self, name: str) -> str:
        return self.root.name if name == "." else name

    def _inside(self, path: Path) -> bool:
        return Path(os.path.realpath(path)).is_relative_to(self.root)

    def _search(self) -> None:
        if (began := time.monotonic()) < self._next_search:
            return
        runs, alerts = {}, {}
        for top, folders, files in os.walk(self.root):
            path = Path(top)
            is_run = "events.jsonl" in files or {"run.json", "config.toml"} <= {*files}
            if is_run:
                runs[self._name(path)] = path
            # A run's `sites` may hold thousands of folders, and none is a run.
            folders[:] = sorted(
                each for each in folders if each[0] != "." and not (is_run and each == "sites")
            )
            for file in sorted(files):
                if (
                    file.endswith((".json", ".jsonl"))
                    and file not in _SHOWN
                    and self._holds_alerts(path / file)
                ):
                    alerts[self._name(path / file)] = path / file
        self._runs, self._alerts = runs, alerts
        self._statuses = {name: each for name, each in self._statuses.items() if name in runs}
        # A large tree is searched less often, so that searching takes a tenth of the time at most.
        self._next_search = began + 10 * (time.monotonic() - began)

    def _name(self, path: Path) -> str:
        return os.fsencode(path.relative_to(self.root).as_posix()).decode(errors="replace")

    def _holds_alerts(self, path: Path) -> bool:
        version, kept = stamp(path), self._sniffed.get(path)
        if kept is None or kept[0] != version:
            kept = self._sniffed[path] = version, self._inside(path) and holds_alerts(path)
        return kept[1]
