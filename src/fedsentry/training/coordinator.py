"""One round, as the coordinator sees it. It knows the sites only through their messages."""

import math
import time
from collections.abc import Collection
from dataclasses import replace
from typing import Any

import numpy as np

from fedsentry.algorithms import AGGREGATIONS, CLIENT_RULES, SERVER_RULES
from fedsentry.algorithms.gkernel import excuse_learners, judge
from fedsentry.algorithms.pace import paces
from fedsentry.algorithms.parts import State, Update, Vector
from fedsentry.algorithms.sparse import packed_bytes
from fedsentry.privacy.accounting import Terms
from fedsentry.runs.folder import Event
from fedsentry.training import appeal
from fedsentry.training.continuing import first_model
from fedsentry.training.examples import Examples
from fedsentry.training.finishing import Finished, finish
from fedsentry.training.holding import score_counts, tally
from fedsentry.training.metrics import Tally, brief_scores, full_scores, total
from fedsentry.training.protocol import Evaluation, Plan, Reply, Sites, Task


class Coordinator:
    """Its state is one flat dict: `model`, the server rule's `server/…` and the client rule's `shared/…`."""

    def __init__(self, plan: Plan, sites: Sites, rows: dict[str, int], test: Examples) -> None:
        """`rows` holds each site's training rows as agreed before round one, in site order."""
        self.plan, self.settings, self.sites, self.rows, self.test = plan, plan.settings, sites, rows, test
        self.client = CLIENT_RULES[self.settings.client_rule].of(self.settings)
        self.server = SERVER_RULES[self.settings.server_rule].of(self.settings)

    def start(self) -> State:
        x = first_model(self.plan)
        return _state(x, self.server.init(x), self.client.init(x))

    def finish(self, state: State, distrusted: Collection[str]) -> dict[str, Finished]:
        """The finished models, by their file's place in the run folder."""
        test = score_counts(self.plan.card, state["model"], self.test, self.settings.threads)
        trusted = {name: rows for name, rows in self.rows.items() if name not in distrusted} or self.rows
        return {"model": finish(self.plan, self.sites, trusted, state["model"], test)}

    def play(self, state: State, round_: int) -> tuple[State, Event]:
        began = time.perf_counter()
        tasks = self._tasks(state, round_)
        replies = self.sites.train(tasks)
        sites: dict[str, dict[str, Any]] = {
            name: {"status": "absent" if name in tasks else "resting"} for name in self.rows
        }
        with np.errstate(all="ignore"):
            sound = self._gate(replies, state["model"], sites)
            stepped, evaluations = self._best_step(state, sound, sites, self._lr(round_))
        state = stepped or state
        excuse_learners([sites[name] for name in sound], self.settings)
        scores = self._scores(state["model"], evaluations, replies, sites)
        return state, {
            "event": "round",
            "round": round_,
            "seconds": time.perf_counter() - began,
            "updates": sum(site["status"] == "accepted" for site in sites.values()) if stepped else 0,
            **_bytes_up([reply.update for reply in replies.values()], self.settings.sparsity > 0),
            "bytes_down": len(tasks)
            * sum(each.nbytes for each in (state["model"], *under("shared", state).values())),
            **scores,
            **({"privacy": Terms.of(self.settings).spent(round_)} if self.settings.epsilon else {}),
            "sites": sites,
        }

    def _lr(self, round_: int) -> float:
        if self.settings.schedule == "constant":
            return self.settings.lr
        return self.settings.lr * (1 + math.cos(math.pi * (round_ - 1) / self.settings.rounds)) / 2

    def _tasks(self, state: State, round_: int) -> dict[str, Task]:
        settings, names = self.settings, list(self.rows)
        rng = np.random.default_rng([settings.seed, round_])
        sizes = np.array(list(self.rows.values()), np.float64)
        odds = sizes / sizes.sum() if settings.sampling == "size" else None
        asked = rng.choice(len(names), max(1, round(settings.fraction * len(names))), replace=False, p=odds)
        shares = np.ones(len(asked))
        slow = rng.permutation(len(asked))[: round(settings.stragglers * len(asked))]
        shares[slow] = rng.random(len(slow))
        shared, rates = under("shared", state), (self._lr(round_) * paces(sizes, settings)).tolist()
        return {
            names[n]: Task(round_, state["model"], shared, rates[n], share)
            for n, share in zip(asked.tolist(), shares.tolist(), strict=True)
        }

    def _gate(
        self, replies: dict[str, Reply], x: Vector, sites: dict[str, dict[str, Any]]
    ) -> dict[str, Update]:
        """The well-formed updates in site order. Notes in `sites` what became of each."""
        sound = {}
        for name, rows in self.rows.items():
            if (reply := replies.get(name)) is None:
                continue
            if defect := self._defect(reply.update, x):
                sites[name] = {"status": "rejected", "rejected": defect, "flagged": True}
            elif reply.partial and self.settings.partial_work == "drop":
                sites[name] = {"status": "late"}
            else:
                # A huge claimed count would take all the weight, and shrink the distance that is judged.
                sound[name] = replace(reply.update, rows=min(reply.update.rows, rows))
                sites[name] = {"steps": reply.update.steps, "loss": reply.update.loss, **reply.remarks}
        for name, verdict in zip(sound, judge(list(sound.values()), self.settings), strict=True):
            sites[name] |= {"status": "rejected" if verdict.rejected else "accepted", **vars(verdict)}
        return sound

    def _best_step(
        self, state: State, sound: dict[str, Update], sites: dict[str, dict[str, Any]], lr: float
    ) -> tuple[State, dict[str, Evaluation]]:
        """With the accepted updates, or on appeal with all. Also the sites' scores of the model after it."""
        trusted = [name for name in sound if sites[name]["status"] == "accepted"]
        stepped = self._step(state, [sound[name] for name in trusted], lr) if trusted else {}
        evaluations = self.sites.evaluate((stepped or state)["model"])
        if (
            self.settings.gate == "wide"
            and appeal.is_open(sound, trusted, evaluations)
            and (trial := self._step(state, list(sound.values()), lr))
            and appeal.stands(sound, trusted, evaluations, again := self.sites.evaluate(trial["model"]))
        ):
            for name in sound:
                sites[name] |= {"status": "accepted", "rejected": None}
            return trial, again
        return stepped, evaluations

    def _defect(self, update: Update, x: Vector) -> str | None:
        vectors = [update.delta, update.control] if self.client.sends_control else [update.delta]
        if not all(
            isinstance(each, np.ndarray) and each.shape == x.shape and each.dtype == x.dtype
            for each in vectors
        ):
            return "misshapen"
        if update.rows < 1 or update.steps < 1:
            return "no rows"
        finite = all(np.isfinite(each).all() for each in vectors if each is not None)
        has_loss = self.settings.epsilon or (update.loss is not None and 0 <= update.loss < math.inf)
        return None if finite and has_loss else "non-finite"

    def _step(self, state: State, updates: list[Update], lr: float) -> State:
        """The next state. It is empty if finite updates added up to one that is not."""
        delta = AGGREGATIONS[self.settings.aggregation](updates, lr, self.settings)
        x, server = self.server.step(state["model"], delta, under("server", state))
        state = _state(x, server, self.client.gather(under("shared", state), updates, lr, len(self.rows)))
        return state if all(np.isfinite(each).all() for each in state.values()) else {}

    def _scores(
        self,
        x: Vector,
        evaluations: dict[str, Evaluation],
        replies: dict[str, Reply],
        sites: dict[str, dict[str, Any]],
    ) -> Event:
        card = self.plan.card
        found = [evaluations[name] for name in self.rows if name in evaluations]
        tallies: dict[tuple[str, str], Tally | None] = {
            (name, "own"): reply.own for name, reply in replies.items()
        }
        for name, evaluation in evaluations.items():
            tallies[name, "validation"], tallies[name, "test"] = evaluation.validation, evaluation.test
        given = {place: each for place, each in tallies.items() if each}
        for (name, part), scores in zip(given, brief_scores(list(given.values()), card), strict=True):
            sites[name][part] = scores
        test = tally(card, x, self.test.whole, self.settings.threads) or total(each.test for each in found)
        return {
            "test": full_scores(test, card),
            "validation": full_scores(total(each.validation for each in found), card),
        }


def under(prefix: str, state: State) -> State:
    return {
        name.removeprefix(f"{prefix}/"): each for name, each in state.items() if name.startswith(f"{prefix}/")
    }


def prefixed(prefix: str, state: State) -> State:
    return {f"{prefix}/{name}": each for name, each in state.items()}


def _state(x: Vector, server: State, shared: State) -> State:
    return {"model": x, **prefixed("server", server), **prefixed("shared", shared)}


def _bytes_up(updates: list[Update], sparse: bool) -> dict[str, int]:
    vectors = [
        each for update in updates for each in (update.delta, update.control) if isinstance(each, np.ndarray)
    ]
    whole = sum(each.nbytes for each in vectors)
    sent = sum(map(packed_bytes, vectors)) if sparse else whole
    return {"bytes_up": sent, "bytes_saved": whole - sent}
