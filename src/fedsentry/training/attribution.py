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
from fedsentry.runs.model_file import Card
from fedsentry.traffic.cells import Rows
from fedsentry.training.examples import Examples
from fedsentry.training.kernel import Kernel, kernel_for

MEAN_ROWS = 64
_BLOCK = 16
_NODES, _WEIGHTS = np.polynomial.legendre.leggauss(32)
_expand = jax.jit(expand)


def attributions(
    card: Card, model: Vector, examples: Examples, rows: Rows
) -> tuple[NDArray[np.float32], NDArray[np.float32]]:
    """The baseline's score for each row, and rows × columns: the parts that add up to the rest of the score.

    The score is that of an attack or, for a model with no benign class, that of the likeliest class.
    """
    kernel, encoder = kernel_for(card.model, card.shape), card.encoder
    baseline = np.array(card.baseline or np.zeros(encoder.width), np.float32)
    benign = np.array(card.is_benign) if card.benign else None
    starts = range(0, max(len(rows), 1), _BLOCK)
    blocks = (_block(card, examples, rows[n : n + _BLOCK], _BLOCK) for n in starts)
    found = [_integrate(kernel, model, encoder.inputs, each, baseline, benign) for each in blocks]
    start, end, parts = (np.concatenate(each)[: len(rows)] for each in zip(*found, strict=True))
    parts = parts @ encoder.owners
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
    kernel: Kernel, model: Array, inputs: Inputs | None, packed: Array, baseline: Array, benign: Array | None
) -> tuple[Array, Array, Array]:
    params, step = kernel.layout.part(model), expand(packed, inputs) - baseline
    # The path's two ends go along for their scores, with no weight in the integral.
    along, weights = np.r_[0, (_NODES + 1) / 2, 1], np.r_[0, _WEIGHTS / 2, 0]

    def log_odds(path: Array) -> tuple[Array, Array]:
        logits = kernel.network.apply(params, path.reshape(-1, *step.shape[1:]), None).reshape(
            len(along), _BLOCK, -1
        )
        against = logits[-1] < logits[-1].max(axis=-1, keepdims=True) if benign is None else benign
        odds = jax.nn.logsumexp(logits, -1, where=~against) - jax.nn.logsumexp(logits, -1, where=against)
        return (weights[:, None] * odds).sum(), jax.nn.sigmoid(odds)

    gradients, scores = jax.grad(log_odds, has_aux=True)(
        baseline + jnp.multiply(along[:, None, None, None], step)
    )
    return scores[0], scores[-1], (gradients.sum(axis=0) * step).sum(axis=1)
