"""Where a run stands. This reads only the end of its events, so it is cheap however long the run."""

from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from fedsentry.report.records import Phase, Round, Summary, event_of, record_of
from fedsentry.report.tail import last_lines
from fedsentry.runs.folder import RunFolder

State = Literal["running", "stopping", "finished", "stopped", "failed", "interrupted"]


@dataclass(frozen=True)
class Status:
    state: State
    settings: dict[str, Any]
    last_round: Round | None
    phase: Phase | None  # only real federations have phases
    summary: Summary | None  # None unless it speaks of the last round

    @property
    def live(self) -> bool:
        return self.state in ("running", "stopping")

    @property
    def round(self) -> int:
        return self.last_round.round if self.last_round else 0


def status_of(path: Path) -> Status:
    folder = RunFolder(path)
    # Asked first: a run writes its summary before it lets go of the lock.
    running, summary = folder.running, None
    last_round, phase = _latest(path / "events.jsonl")
    if (path / "summary.json").is_file():
        summary = record_of(folder.summary(), Summary, path / "summary.json")
        # A stopped run that goes on keeps its old summary until it ends.
        if summary.stopped and (running or (last_round and last_round.round > summary.rounds)):
            summary = None
    state: State
    if summary:
        state = "stopped" if summary.stopped else "finished"
    elif running:
        state = "stopping" if folder.stop_asked else "running"
    elif folder.stop_asked and not last_round:
        state = "stopped"
    else:
        state = "failed" if phase and phase.phase == "error" else "interrupted"
    settings = folder.config() if (path / "config.toml").is_file() else {}
    return Status(state, settings, last_round, phase, summary)


def _latest(path: Path) -> tuple[Round | None, Phase | None]:
    rounds: list[Round] = []
    phase = None
    for line in last_lines(path):
        with suppress(ValueError):
            event = event_of(line)
            if isinstance(event, Round):
                rounds.append(event)
            elif phase is None:
                phase = event
        # A run that logs phases does so in every round.
        if len(rounds) >= (1 if phase else 2):
            break
    return rounds[0] if rounds else None, phase
