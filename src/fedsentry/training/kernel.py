"""The compiled calls: many training steps at once, and the forward pass.

Rows reach a kernel in a buffer of one fixed shape, with the number in use as a run-time value. So a
model compiles once, whatever the sizes of the sites, and what pads the buffer is never read.
"""

import math
import threading
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache, lru_cache
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array
from numpy.typing import NDArray

from fedsentry.algorithms.optimizers import LocalOptimizer
from fedsentry.algorithms.parts import ClientRule, Vector
from fedsentry.errors import FedsentryError
from fedsentry.features.encoder import Inputs, expand
from fedsentry.models import Params, Shape, Weights, factory_named
from fedsentry.models.layout import Layout
from fedsentry.traffic.cells import Rows
from fedsentry.training.examples import Examples
from fedsentry.training.runtime import set_up_jax

_BUFFER_FLOATS = 1 << 18  # about what a core's cache holds
_FORWARD_ROWS = 128
_buffers = threading.local()

set_up_jax()


@dataclass(frozen=True)
class Job:
    """One site's work in one round, as batches. Padding has weight 0."""

    examples: Examples
    rows: Rows  # steps × batch
    weights: NDArray[np.float32]  # steps × batch: each row's part in its step's loss
    shift: NDArray[np.float32]  # added to each class's logit in the loss
    drift: Vector | None
    lr: float
    seed: int
    until: float = math.inf  # on the monotonic clock

    def load(
        self, start: int, packed: NDArray[np.float32], labels: NDArray[np.int32], weights: NDArray[np.float32]
    ) -> tuple[int, int, int]:
        """Fill the arrays with the batches from step `start` on.

        Returns the counters that the kernel takes.
        """
        rows = self.rows[start : start + len(packed)]
        self.examples.fill(packed[: len(rows)].reshape(-1, *packed.shape[2:]), rows.ravel())
        labels[: len(rows)] = self.examples.labels[rows]
        weights[: len(rows)] = self.weights[start : start + len(rows)]
        return start, len(rows), self.seed


class Kernel:
    def __init__(self, model: str, shape: Shape) -> None:
        self.network, self.shape = factory_named(model)(shape), shape
        self.layout = Layout.of(self._checked_weights(model))
        self._forward = jax.jit(self._log_probabilities)
        self._trainer = cache(self._compile_trainer)

    def first_model(self, seed: int) -> Vector:
        return self.layout.join(self.network.init(np.random.default_rng(seed)))

    def log_probabilities(
        self, x: Vector, inputs: Inputs | None, examples: Examples, rows: Rows
    ) -> NDArray[np.float32]:
        """rows × classes"""
        buffer = self.buffer(_FORWARD_ROWS, examples)
        flat = buffer.reshape(-1, *buffer.shape[2:])
        result = np.empty((len(rows), self.shape.classes), np.float32)
        for start in range(0, len(rows), len(flat)):
            part = rows[start : start + len(flat)]
            examples.fill(flat[: len(part)], part)
            found = self._forward(x, inputs, buffer, math.ceil(len(part) / _FORWARD_ROWS))
            result[start : start + len(part)] = np.asarray(found).reshape(len(flat), -1)[: len(part)]
        return result

    def train(
        self, x: Vector, inputs: Inputs | None, job: Job, rule: ClientRule, optimizer: LocalOptimizer
    ) -> tuple[Vector, int]:
        """The model after `job`, starting from x with a fresh optimiser, and the steps there was time for."""
        steps_of, state = self._trainer(rule, optimizer, 0)
        buffer, w = self.buffer(job.rows.shape[1], job.examples), x
        batches = buffer, np.zeros(buffer.shape[:2], np.int32), np.zeros(buffer.shape[:2], np.float32)
        for start in range(0, len(job.rows), len(buffer)):
            counters = np.array(job.load(start, *batches), np.int32)
            result, state = steps_of(w, state, x, job.drift, inputs, (*batches, job.shift), counters, job.lr)
            w = np.asarray(result)  # waits, so that the buffer is free again
            if time.monotonic() > job.until:
                break
        return w, start + int(counters[1])

    def train_together(
        self,
        x: Vector,
        inputs: Inputs | None,
        jobs: Sequence[Job],
        rule: ClientRule,
        optimizer: LocalOptimizer,
    ) -> list[Vector]:
        """The same steps with the sites along one more axis, which is what fills a GPU."""
        steps_of, state = self._trainer(rule, optimizer, len(jobs))
        shape = (len(jobs), *self.buffer(jobs[0].rows.shape[1], jobs[0].examples).shape)
        shifts, lrs = np.stack([job.shift for job in jobs]), np.array([job.lr for job in jobs], np.float32)
        drifts = None if jobs[0].drift is None else np.array([job.drift for job in jobs])
        w: Any = np.tile(x, (len(jobs), 1))
        for start in range(0, max(len(job.rows) for job in jobs), shape[1]):
            # Fresh arrays, so that the next ones are filled while the device works on these.
            packed, labels, weights = (
                np.zeros(shape, np.float32),
                np.zeros(shape[:3], np.int32),
                np.zeros(shape[:3], np.float32),
            )
            counters = np.array(
                [job.load(start, packed[n], labels[n], weights[n]) for n, job in enumerate(jobs)], np.int32
            )
            w, state = steps_of(w, state, x, drifts, inputs, (packed, labels, weights, shifts), counters, lrs)
        return list(np.asarray(w))

    def _log_probabilities(self, x: Array, inputs: Inputs | None, buffer: Array, blocks: Array) -> Array:
        params = self.layout.part(x)

        def block(n: Array, result: Array) -> Array:
            return result.at[n].set(
                jax.nn.log_softmax(self.network.apply(params, expand(buffer[n], inputs), None))
            )

        result: Array = jax.lax.fori_loop(
            0, blocks, block, jnp.zeros((*buffer.shape[:2], self.shape.classes))
        )
        return result

    def loss(
        self, params: Params, x: Array, labels: Array, weights: Array, shift: Array, key: Array | None
    ) -> Array:
        logs = jax.nn.log_softmax(self.network.apply(params, x, key) + shift)
        return -(logs * jax.nn.one_hot(labels, self.shape.classes) * weights[:, None]).sum()

    def _compile_trainer(
        self, rule: ClientRule, optimizer: LocalOptimizer, sites: int
    ) -> tuple[Callable[..., tuple[Array, Any]], Any]:
        """The compiled steps, for so many sites at once unless 0, and a blank of the optimiser's state
        for their first call.
        """

        def steps(
            flat: Array,
            state: Any,
            x: Array,
            drift: Array | None,
            inputs: Inputs | None,
            batches: tuple[Array, ...],
            counters: Array,
            lr: Array,
        ) -> tuple[Array, Any]:
            (packed, labels, weights, shift), (start, count, seed) = batches, counters
            anchor, solver = self.layout.part(x), optimizer.at(lr)
            drifts = self.layout.part(jnp.zeros_like(x) if drift is None else drift)

            def step(n: Array, carry: tuple[Params, Any]) -> tuple[Params, Any]:
                w, state = carry
                key = jax.random.fold_in(jax.random.key(seed), start + n)
                # A full batch's gradient is summed over the steps, all taken at x.
                at = anchor if rule.full_batch else w
                gradient = jax.grad(self.loss)(
                    at, expand(packed[n], inputs), labels[n], weights[n], shift, key
                )
                change, state = solver.update(
                    jax.tree.map(rule.direction, gradient, w, anchor, drifts), state, w
                )
                return optax.apply_updates(w, change), state

            state = jax.tree.map(
                lambda fresh, kept: jnp.where(start == 0, fresh, kept), solver.init(anchor), state
            )
            w, state = jax.lax.fori_loop(0, count, step, (self.layout.part(flat), state))
            return self.layout.join_traced(w), state

        blank = jax.eval_shape(
            optimizer.at(1.0).init, {name: np.empty(shape, np.float32) for name, shape in self.layout.shapes}
        )
        axis = (sites,) if sites else ()
        return (
            jax.jit(jax.vmap(steps, (0, 0, None, 0, None, 0, 0, 0)) if sites else steps),
            jax.tree.map(lambda each: jax.device_put(np.zeros(axis + each.shape, each.dtype)), blank),
        )

    def buffer(self, batch: int, examples: Examples) -> NDArray[np.float32]:
        block = (batch, self.shape.window, examples.packed.shape[1])
        # Each call maps its working memory afresh, so wide rows take more steps than the cache holds.
        fitting = max(_BUFFER_FLOATS // math.prod(block), min(32, 8 * _BUFFER_FLOATS // math.prod(block)))
        shape = (min(128, max(1, fitting)), *block)
        if len(getattr(_buffers, "floats", ())) < math.prod(shape):
            # XLA reads an array in place only if it is aligned to 64 bytes.
            floats = np.zeros(max(math.prod(shape), _BUFFER_FLOATS) + 16, np.float32)
            _buffers.floats = floats[-floats.ctypes.data % 64 // 4 :]
        buffer: NDArray[np.float32] = _buffers.floats[: math.prod(shape)].reshape(shape)
        return buffer

    def _checked_weights(self, model: str) -> Weights:
        if not (hasattr(self.network, "init") and hasattr(self.network, "apply")):
            raise FedsentryError(
                f"The model {model} must return an object with init(rng) and apply(params, x, key)."
            )
        weights = self.network.init(np.random.default_rng(0))
        if not isinstance(weights, dict) or not all(hasattr(each, "shape") for each in weights.values()):
            raise FedsentryError(f"init of the model {model} must return a flat dict from names to arrays.")
        if ":" in model:
            rows = np.empty((3, self.shape.window, self.shape.inputs), np.float32)
            found = jax.eval_shape(self.network.apply, weights, rows, None).shape
            if found != (3, self.shape.classes):
                raise FedsentryError(
                    f"For 3 rows, apply of the model {model} must give 3 × {self.shape.classes} "
                    f"logits, not {found}."
                )
        return weights


@lru_cache(maxsize=32)
def kernel_for(model: str, shape: Shape) -> Kernel:
    return Kernel(model, shape)
