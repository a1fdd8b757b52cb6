"""The baseline in which each site trains by itself, and what a site gains by joining instead."""

import time
from collections.abc import Collection, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from fedsentry.algorithms.parts import State
from fedsentry.engines.threads import ThreadedSites
from fedsentry.parallel import in_parallel
from fedsentry.runs.folder import Event
from fedsentry.training.coordinator import Coordinator, prefixed, under
from fedsentry.training.examples import Examples
from fedsentry.training.finishing import Finished
from fedsentry.training.holding import Holding, tally
from fedsentry.training.metrics import Scores, Tally, brief_scores, full_scores, total
from fedsentry.training.protocol import Plan
from fedsentry.training.site import Site


class Alone:
    """A federation of one for each site.

    Each site's model is scored on the rows that a shared model is scored on, and the scores are summed.
    So `validation` and `test` are those of an average site.
    """

    def __init__(self, plan: Plan, sites: Sequence[Site], test: Examples) -> None:
        self.plan = plan
        self.has_common_test = len(test) > 0
        self.all_rows = {"validation": _together([site.holdings[1] for site in sites]).examples(plan.card)}
        if not self.has_common_test:
            self.all_rows["test"] = _together([site.holdings[2] for site in sites]).examples(plan.card)
        inner = replace(plan, settings=plan.settings.model_copy(update={"threads": 1}))
        self.each = [
            Coordinator(inner, ThreadedSites([site], 1), {site.name: site.rows}, test) for site in sites
        ]

    def start(self) -> State:
        return _joined([each.start() for each in self.each])

    def finish(self, state: State, distrusted: Collection[str]) -> dict[str, Finished]:
        return {
            f"models/{n + 1}": each.finish(under(str(n), state), ())["model"]
            for n, each in enumerate(self.each)
        }

    def play(self, state: State, round_: int) -> tuple[State, Event]:
        began, card = time.perf_counter(), self.plan.card
        played = in_parallel(
            lambda n: self._play_one(self.each[n], under(str(n), state), round_),
            range(len(self.each)),
            self.plan.settings.threads,
        )
        events, sites = [event for _, event in played], {}
        for event in events:
            ((name, site),) = event["sites"].items()
            sites[name] = site
            if self.has_common_test and (common := _tally(event["test"])):
                site["common_test"] = brief_scores([common], card)[0]
        return _joined([each for each, _ in played]), {
            "event": "round",
            "round": round_,
            "seconds": time.perf_counter() - began,
            "updates": sum(event["updates"] for event in events),
            "bytes_up": 0,
            "bytes_saved": 0,
            "bytes_down": 0,
            **{
                part: full_scores(total(_tally(event[part]) for event in events), card)
                for part in ("test", "validation")
            },
            "sites": sites,
        }

    def _play_one(self, own: Coordinator, state: State, round_: int) -> tuple[State, Event]:
        state, event = own.play(state, round_)
        for part, rows in self.all_rows.items():
            event[part] = full_scores(tally(self.plan.card, state["model"], rows.whole), self.plan.card)
        return state, event


def gains(shared: dict[str, Any], alone: dict[str, Any]) -> dict[str, dict[str, Any]]:
    """From two summaries: by site, its own model against the shared one, on the same test rows."""
    found = {}
    for name, site in alone["sites"].items():
        if "common_test" in site:
            own, joint = site["common_test"], shared["test"]
        else:
            own, joint = site["test"], shared["sites"].get(name, {}).get("test")
        if own and joint:
            found[name] = {
                metric: _against(own[metric], joint[metric]) for metric in ("weighted_f1", "macro_f1")
            }
            found[name]["per_class"] = {
                label: _against(scores["f1"], joint["per_class"][label]["f1"])
                for label, scores in own["per_class"].items()
                if scores["rows"]
            }
    return found


def _together(holdings: Sequence[Holding]) -> Holding:
    return replace(holdings[0], rows=np.sort(np.concatenate([each.rows for each in holdings])))


def _against(alone: float, shared: float) -> dict[str, Any]:
    return {"alone": alone, "shared": shared, "gain": shared - alone}


def _joined(states: list[State]) -> State:
    return {name: each for n, state in enumerate(states) for name, each in prefixed(str(n), state).items()}


def _tally(scores: Scores | None) -> Tally | None:
    if scores is None:
        return None
    return Tally(
        np.array(scores["confusion"]), np.nan if scores["loss"] is None else scores["loss"] * scores["rows"]
    )
