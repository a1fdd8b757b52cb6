"""Why a row got its score: integrated gradients (Sundararajan 2017), from average benign traffic to the
row.
"""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from numpy.typing import NDArray

from fedsentry.algorithms.parts import Vector
from fedsentry.features.encoder import Inputs, expand
from fedsentry.models import Params
from fedsentry.runs.model_file import Card
from fedsentry.traffic.cells import Rows
from fedsentry.training.examples import Examples
from fedsentry.training.kernel import Kernel, kernel_for

MEAN_ROWS = 64
_BLOCK = 32
_NODES, _NODE_WEIGHTS = np.polynomial.legendre.leggauss(32)
# The path's two ends go along for their scores, with no weight in the integral.
_ALONG = np.r_[0, (_NODES + 1) / 2, 1].astype(np.float32)
_WEIGHTS = np.r_[0, _NODE_WEIGHTS / 2, 0].astype(np.float32)
_expand = jax.jit(expand)


def attributions(
    card: Card, model: Vector, examples: Examples, rows: Rows
) -> tuple[NDArray[np.float32], NDArray[np.float32]]:
    """The baseline's score for each row, and rows × columns: the parts that add up to the rest of the score.

    The score is that of an attack or, for a model with no benign class, that of the likeliest class.
    """
    kernel, encoder = kernel_for(card.model, card.shape), card.encoder
    baseline = jax.device_put(np.array(card.baseline or np.zeros(encoder.width), np.float32))
    owners = jax.device_put(encoder.owners)
    benign = np.array(card.is_benign) if card.benign else None
    starts = range(0, max(len(rows), 1), _BLOCK)
    blocks = (_block(card, examples, rows[n : n + _BLOCK], _BLOCK) for n in starts)
    found = [_integrate(kernel, model, encoder.inputs, owners, each, baseline, benign) for each in blocks]
    start, end, parts = (np.concatenate(each)[: len(rows)] for each in zip(*found, strict=True))
    # The gradients are those of the log-odds, which do not flatten near 0 and 1. Each keeps its share.
    total = parts.sum(axis=1)
    scale = np.divide(end - start, total, out=start * (1 - start), where=np.abs(total) > 1e-6)
    return start, parts * scale[:, None]


def mean_inputs(card: Card, examples: Examples, rows: Rows) -> NDArray[np.float32]:
    """Of at most `MEAN_ROWS` rows."""
    inputs = _expand(_block(card, examples, rows, MEAN_ROWS), card.encoder.inputs)
    mean: NDArray[np.float32] = np.asarray(inputs)[: len(rows), -1].mean(axis=0)
    return mean


def _block(card: Card, examples: Examples, rows: Rows, size: int) -> NDArray[np.float32]:
    block = np.zeros((size, card.window, examples.packed.shape[1]), np.float32)
    examples.fill(block[: len(rows)], rows)
    return block


@partial(jax.jit, static_argnums=0)
def _integrate(
    kernel: Kernel,
    model: Array,
    inputs: Inputs | None,
    owners: Array,
    packed: Array,
    baseline: Array,
    benign: Array | None,
) -> tuple[Array, Array, Array]:
    """For each row, the scores at the two ends of its path, and each column's part in its log-odds."""
    params = kernel.layout.part(model)
    steps = expand(packed, inputs) - baseline

    def log_odds(params: Params, path: Array) -> tuple[Array, Array]:
        logits = kernel.network.apply(params, path, None)
        against = logits[-1] < logits[-1].max() if benign is None else benign
        odds = jax.nn.logsumexp(logits, -1, where=~against) - jax.nn.logsumexp(logits, -1, where=against)
        return odds @ _WEIGHTS, jax.nn.sigmoid(odds)

    def through_inputs(step: Array) -> tuple[Array, Array]:
        gradients, scores = jax.grad(log_odds, 1, has_aux=True)(
            params, baseline + _ALONG[:, None, None] * step
        )
        return gradients.sum(axis=0), scores

    def through_first_weights(step: Array) -> tuple[Array, Array]:
        """The path is a straight line, so its products with the first weights follow from those of its ends.

        The network then needs two inputs, 1 and the way along. The gradient of the weights that the 1 meets
        is the integral that is wanted.
        """
        ends = {name: jnp.stack([baseline @ params[name], step[0] @ params[name]]) for name in first}
        path = jnp.stack([np.ones_like(_ALONG), _ALONG], axis=-1)[:, None]
        gradients, scores = jax.grad(lambda ends: log_odds(params | ends, path), has_aux=True)(ends)
        return jnp.stack([params[name] @ gradients[name][0] for name in first]).sum(0, keepdims=True), scores

    first = sorted(params.keys() & getattr(kernel.network, "first_weights", ()))
    integrate = through_first_weights if first and kernel.shape.window == 1 else through_inputs
    gradients, scores = jax.vmap(integrate)(steps)
    return scores[:, 0], scores[:, -1], (gradients * steps).sum(axis=1) @ owners
