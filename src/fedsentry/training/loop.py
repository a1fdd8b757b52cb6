"""The round loop. It starts from the last saved round and ends with the model file."""

from collections.abc import Callable
from typing import Protocol

from fedsentry.algorithms.parts import State, Vector
from fedsentry.runs.folder import Event, RunFolder
from fedsentry.runs.model_file import save_model
from fedsentry.settings import Settings
from fedsentry.training.kernel import kernel_for
from fedsentry.training.protocol import Plan

OnRound = Callable[[Event, Settings], None]


class Rounds(Protocol):
    def start(self) -> State: ...

    def play(self, state: State, round_: int) -> tuple[State, Event]: ...

    def models(self, state: State) -> dict[str, Vector]: ...


def run_rounds(rounds: Rounds, plan: Plan, folder: RunFolder, on_round: OnRound | None) -> State:
    settings, card = plan.settings, plan.card
    state, event = folder.restore() or (rounds.start(), {"round": 0})
    while event["round"] < settings.rounds and not reached(event, settings.target, settings.target_metric):
        state, event = rounds.play(state, event["round"] + 1)
        folder.commit(state, event)
        if on_round:
            on_round(event, settings)
    layout = kernel_for(card.model, card.shape).layout
    for name, model in rounds.models(state).items():
        save_model(folder.path / f"{name}.safetensors", card, layout.part(model))
    return state


def reached(event: Event, target: float | None, metric: str) -> bool:
    """Judged on the sites' validation rows. Nothing is chosen on test rows."""
    validation = event.get("validation")
    return bool(target and validation and validation[metric] >= target)
