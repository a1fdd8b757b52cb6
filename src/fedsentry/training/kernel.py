"""A model made ready to run: its loss, and its forward pass as a compiled call.

Rows reach a compiled call in a buffer of one fixed shape, with the number in use as a run-time value. So
a model compiles once, whatever the sizes of the sites, and what pads the buffer is never read.
"""

import math
import threading
from collections.abc import Sequence
from functools import lru_cache

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from numpy.typing import NDArray

from fedsentry.algorithms.parts import Vector
from fedsentry.errors import FedsentryError
from fedsentry.features.encoder import Inputs, expand
from fedsentry.models import Params, Shape, Weights, factory_named
from fedsentry.models.layout import Layout
from fedsentry.training.examples import Examples, Piece
from fedsentry.training.runtime import set_up_jax

_BUFFER_FLOATS = 1 << 18  # about what a core's cache holds
_FORWARD_ROWS = 128
_buffers = threading.local()

set_up_jax()


class Kernel:
    def __init__(self, model: str, shape: Shape) -> None:
        self.network, self.shape = factory_named(model)(shape), shape
        self.layout = Layout.of(self._checked_weights(model))
        self._forward = jax.jit(self._log_probabilities)

    def first_model(self, seed: int) -> Vector:
        return self.layout.join(self.network.init(np.random.default_rng(seed)))

    def log_probabilities(
        self, x: Vector, inputs: Inputs | None, pieces: Sequence[Piece]
    ) -> NDArray[np.float32]:
        """rows × classes, piece after piece. Small pieces share a call."""
        buffer = self.buffer(_FORWARD_ROWS, pieces[0][0])
        flat = buffer.reshape(-1, *buffer.shape[2:])
        result = np.empty((sum(len(rows) for _, rows in pieces), self.shape.classes), np.float32)
        done = waiting = 0
        for examples, rows in pieces:
            while len(rows):
                part, rows = rows[: len(flat) - waiting], rows[len(flat) - waiting :]
                examples.fill(flat[waiting : waiting + len(part)], part)
                waiting += len(part)
                if waiting in (len(flat), len(result) - done):
                    found = self._forward(x, inputs, buffer, math.ceil(waiting / _FORWARD_ROWS))
                    result[done : done + waiting] = np.asarray(found).reshape(len(flat), -1)[:waiting]
                    done, waiting = done + waiting, 0
        return result

    def _log_probabilities(self, x: Array, inputs: Inputs | None, buffer: Array, blocks: Array) -> Array:
        params = self.layout.part(x)
        # A model may name the matrices that its inputs meet first. Mixing those spares mixing every row.
        if inputs is not None and inputs.mix is not None and hasattr(self.network, "first_weights"):
            for name in sorted(params.keys() & self.network.first_weights):
                parted = params[name].reshape(-1, *inputs.mix.shape[:2], params[name].shape[1])
                params[name] = (inputs.mix @ parted).reshape(params[name].shape)
            inputs = inputs._replace(mix=None)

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
