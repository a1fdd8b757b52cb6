"""Local work as compiled calls of many steps: of one site, of small sites in turn, or of many at once."""

import math
import time
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache, lru_cache, partial
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array
from numpy.typing import NDArray

from fedsentry.algorithms.optimizers import LocalOptimizer
from fedsentry.algorithms.parts import ClientRule, State, Vector
from fedsentry.features.encoder import Inputs, expand
from fedsentry.models import Params
from fedsentry.traffic.cells import Rows
from fedsentry.training.examples import Examples
from fedsentry.training.kernel import Kernel

MOST_IN_TURN = 16


class Batches(NamedTuple):
    """Each is steps × batch × …"""

    packed: NDArray[np.float32]
    labels: NDArray[np.int32]
    weights: NDArray[np.float32]

    @classmethod
    def around(cls, packed: NDArray[np.float32]) -> Self:
        return cls(packed, np.zeros(packed.shape[:2], np.int32), np.zeros(packed.shape[:2], np.float32))


class Turn(NamedTuple):
    """One site's part in a call."""

    counters: NDArray[np.int32]  # the steps done before; the first of its batches and their count; the seed
    lr: float
    shift: NDArray[np.float32]
    drift: Vector | None


@dataclass(frozen=True)
class Job:
    """One site's work in one round, as batches. Padding has weight 0."""

    examples: Examples
    rows: Rows  # steps × batch
    weights: NDArray[np.float32]  # steps × batch: each row's part in its step's loss
    sample: Rows  # on which the shared model's loss is taken
    own: State  # what the site kept from its last round
    shift: NDArray[np.float32]  # added to each class's logit in the loss
    drift: Vector | None
    lr: float
    seed: int
    until: float = math.inf  # on the monotonic clock

    def load(self, done: int, most: int, batches: Batches, place: int = 0) -> Turn:
        """Write up to `most` batches, from step `done` on, into `batches` at `place`."""
        rows = self.rows[done : done + most]
        into = slice(place, place + len(rows))
        self.examples.fill(batches.packed[into].reshape(-1, *batches.packed.shape[2:]), rows.ravel())
        batches.labels[into] = self.examples.labels[rows]
        batches.weights[into] = self.weights[done : done + most]
        return Turn(np.array([done, place, len(rows), self.seed], np.int32), self.lr, self.shift, self.drift)


class Trainer:
    """Every job starts from the shared model x, with a fresh optimiser."""

    def __init__(self, kernel: Kernel, rule: ClientRule, optimizer: LocalOptimizer) -> None:
        self.kernel, self.rule, self.optimizer = kernel, rule, optimizer
        self._alone, self._in_turn = jax.jit(self._steps), jax.jit(self._turns)
        self._at_once = jax.jit(jax.vmap(self._steps, (0, 0, None, None, None, 0)))
        self._blank = cache(self._blank_state)

    def alone(self, x: Vector, inputs: Inputs | None, job: Job) -> tuple[Vector, int]:
        """The model after `job`, and the steps there was time for."""
        batches = Batches.around(self.kernel.buffer(job.rows.shape[1], job.examples))
        w, state, room = x, self._blank(), len(batches.packed)
        for done in range(0, len(job.rows), room):
            result, state = self._alone(w, state, x, inputs, batches, job.load(done, room, batches))
            w = np.asarray(result)  # waits, so that the buffer is free again
            if time.monotonic() > job.until:
                break
        return w, min(done + room, len(job.rows))

    def in_turn(self, x: Vector, inputs: Inputs | None, jobs: Sequence[Job]) -> list[Vector]:
        """Jobs that fit into the kernel's buffer together. A call costs as much as a small site's steps."""
        batches = Batches.around(self.kernel.buffer(jobs[0].rows.shape[1], jobs[0].examples))
        room = len(batches.packed) // len(jobs)
        turns = [job.load(0, room, batches, n * room) for n, job in enumerate(jobs)]
        turns += turns[:1] * (MOST_IN_TURN - len(jobs))
        return list(np.asarray(self._in_turn(x, inputs, batches, _stacked(turns), len(jobs)))[: len(jobs)])

    def at_once(self, x: Vector, inputs: Inputs | None, jobs: Sequence[Job]) -> list[Vector]:
        """With the sites along one more axis, which is what fills a GPU."""
        room, *block = self.kernel.buffer(jobs[0].rows.shape[1], jobs[0].examples).shape
        w, state = np.tile(x, (len(jobs), 1)), self._blank(len(jobs))
        for done in range(0, max(len(job.rows) for job in jobs), room):
            # Fresh arrays, so that the next ones are filled while the device works on these.
            batches = Batches.around(np.zeros((len(jobs) * room, *block), np.float32))
            turns = [job.load(done, room, batches, n * room) for n, job in enumerate(jobs)]
            w, state = self._at_once(w, state, x, inputs, batches, _stacked(turns))
        return list(np.asarray(w))

    def _steps(
        self, flat: Array, state: Any, x: Array, inputs: Inputs | None, batches: Batches, turn: Turn
    ) -> tuple[Array, Any]:
        (done, place, count, seed), layout = turn.counters, self.kernel.layout
        anchor, solver = layout.part(x), self.optimizer.at(turn.lr)
        drifts = layout.part(jnp.zeros_like(x) if turn.drift is None else jnp.asarray(turn.drift))

        def step(n: Array, carry: tuple[Params, Any]) -> tuple[Params, Any]:
            (w, state), (packed, labels, weights) = carry, (each[place + n] for each in batches)
            key = jax.random.fold_in(jax.random.key(seed), done + n)
            # A full batch's gradient is summed over the steps, all taken at x.
            at = anchor if self.rule.full_batch else w
            gradient = jax.grad(self.kernel.loss)(
                at, expand(packed, inputs), labels, weights, turn.shift, key
            )
            direction = jax.tree.map(self.rule.direction, gradient, w, anchor, drifts)
            change, state = solver.update(direction, state, w)
            return optax.apply_updates(w, change), state

        fresh = solver.init(anchor)
        state = fresh if state is None else jax.tree.map(partial(jnp.where, done == 0), fresh, state)
        w, state = jax.lax.fori_loop(0, count, step, (layout.part(flat), state))
        return layout.join_traced(w), state

    def _turns(self, x: Array, inputs: Inputs | None, batches: Batches, turns: Turn, count: Array) -> Array:
        def one(n: Array, models: Array) -> Array:
            turn = jax.tree.map(lambda each: each[n], turns)
            return models.at[n].set(self._steps(x, None, x, inputs, batches, turn)[0])

        models: Array = jax.lax.fori_loop(0, count, one, jnp.empty((MOST_IN_TURN, len(x))))
        return models

    def _blank_state(self, *sites: int) -> Any:
        """Stands in for the optimiser's state in a job's first call."""
        weights = {name: np.empty(shape, np.float32) for name, shape in self.kernel.layout.shapes}
        return jax.tree.map(
            lambda each: jax.device_put(np.zeros(sites + each.shape, each.dtype)),
            jax.eval_shape(self.optimizer.at(1.0).init, weights),
        )


def _stacked(turns: Sequence[Turn]) -> Turn:
    return Turn._make(None if each[0] is None else np.array(each) for each in zip(*turns, strict=True))


trainer_for = lru_cache(maxsize=32)(Trainer)
