"""The round loop. It starts from the last saved round and ends with the model file."""

from collections.abc import Callable, Collection
from typing import Any, Protocol

from fedsentry.algorithms.parts import State
from fedsentry.runs.folder import Event, RunFolder
from fedsentry.runs.model_file import save_model
from fedsentry.settings import Settings
from fedsentry.training.finishing import Finished
from fedsentry.training.kernel import kernel_for
from fedsentry.training.outcome import findings, outcome
from fedsentry.training.protocol import Plan

OnRound = Callable[[Event, Settings], None]


class Rounds(Protocol):
    def start(self) -> State: ...

    def play(self, state: State, round_: int) -> tuple[State, Event]: ...

    def finish(self, state: State, distrusted: Collection[str]) -> dict[str, Finished]: ...


def run_rounds(
    rounds: Rounds, plan: Plan, folder: RunFolder, on_round: OnRound | None
) -> tuple[Finished | None, dict[str, Any]]:
    """The shared model, if there is one, and the run's summary."""
    settings, card = plan.settings, plan.card
    state, event = folder.restore() or (rounds.start(), {"round": 0})

    def is_done() -> bool:
        return event["round"] >= settings.rounds or reached(event, settings.target, settings.target_metric)

    while not is_done() and not (event["round"] and folder.stop_asked):
        state, event = rounds.play(state, event["round"] + 1)
        folder.commit(state, event)
        if on_round:
            on_round(event, settings)
    summary = {"algorithm": settings.algorithm, "stopped": not is_done(), **outcome(folder.rounds(), card)}
    distrusted = [
        name
        for name, site in summary["sites"].items()
        if site["rounds"]["rejected"] > site["rounds"]["accepted"]
    ]
    models, layout = rounds.finish(state, distrusted), kernel_for(card.model, card.shape).layout
    for name, each in models.items():
        save_model(folder.path / f"{name}.safetensors", each.card, layout.part(each.model))
    shared = models.get("model")
    return shared, summary | findings(shared, plan, summary)


def reached(event: Event, target: float | None, metric: str) -> bool:
    """Judged on the sites' validation rows. Nothing is chosen on test rows."""
    validation = event.get("validation")
    return bool(target and validation and validation[metric] >= target)
