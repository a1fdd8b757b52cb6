"""The one round loop, played with real sites."""

from collections.abc import Callable
from typing import Any

from fedsentry.algorithms.parts import State
from fedsentry.deployment.remote import RemoteSites, StoppedError
from fedsentry.runs.folder import Event
from fedsentry.training.coordinator import Coordinator
from fedsentry.training.examples import Examples
from fedsentry.training.finishing import Finished
from fedsentry.training.loop import OnRound, run_rounds


class RemoteRounds(Coordinator):
    def __init__(self, sites: RemoteSites, test: Examples, take_roll: Callable[[], None]) -> None:
        """`take_roll` brings `sites.rows` up to date between rounds."""
        super().__init__(sites.plan, sites, sites.rows, test)
        self.remote, self.take_roll = sites, take_roll

    def run(self, on_round: OnRound | None) -> tuple[Finished | None, dict[str, Any]]:
        """Raises `StoppedError` if the run is stopped before any round has finished."""
        folder = self.remote.folder
        try:
            return run_rounds(self, self.plan, folder, on_round)
        except StoppedError:
            if not (restored := folder.restore()):
                raise
            # The round that was waiting is given up, and the last finished one becomes the model.
            self.remote.round = restored[1]["round"]
            return run_rounds(self, self.plan, folder, on_round)

    def play(self, state: State, round_: int) -> tuple[State, Event]:
        self.remote.round = round_
        self.take_roll()
        state, event = super().play(state, round_)
        for name, site in event["sites"].items():
            site["resources"] = self.remote.attendance.resources.pop(name, {})
        return state, event
