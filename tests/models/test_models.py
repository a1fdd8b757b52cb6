"""Each model against an independent implementation, gradients included."""

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pytest

from fedsentry.models import MODELS, Shape
from fedsentry.models.network import dropout


def assert_same_function(network, reference, x, atol):
    rng = np.random.default_rng(1)
    params = {
        name: each + rng.normal(0, 0.02, each.shape).astype("f4") for name, each in network.init(rng).items()
    }
    results = []
    for function in (lambda p: network.apply(p, x, None), lambda p: reference(p, x)):
        gradient = jax.grad(lambda p, function=function: jnp.sin(function(p)).sum())
        results.append({"logits": jax.jit(function)(params), **jax.jit(gradient)(params)})
    for name, expected in results[1].items():
        assert np.abs(expected).max() > 1e-3, name
        np.testing.assert_allclose(results[0][name], expected, atol=atol, rtol=1e-4, err_msg=name)


@pytest.mark.parametrize("window", [1, 8])
def test_the_gru_matches_equinox_cell(window):
    def reference(p, x):
        def stacked(part, absent):
            return jnp.concatenate([p.get(f"{gate}.{part}", absent).T for gate in ("reset", "update", "new")])

        # Weights that our GRU does without at window 1 are filled with ones, to show that they do not matter.
        parts = (
            stacked("weight", jnp.ones((5, 7))),
            stacked("recurrent", jnp.ones((7, 7))),
            stacked("bias", jnp.ones(7)),
        )
        cell = eqx.nn.GRUCell(5, 7, key=jax.random.key(0))
        cell = eqx.tree_at(
            lambda c: (c.weight_ih, c.weight_hh, c.bias, c.bias_n), cell, (*parts, jnp.zeros(7))
        )
        h = jnp.zeros((len(x), 7))
        for step in range(window):
            h = jax.vmap(cell)(x[:, step], h)
        return h @ p["head.weight"] + p["head.bias"]

    x = jax.random.normal(jax.random.key(1), (6, window, 5))
    assert_same_function(MODELS["gru"](Shape(window, 5, 7, 3)), reference, x, 1e-5)


def test_the_cnn_matches_plain_convolutions():
    def reference(p, x):
        h = x.reshape(-1, 28, 28, 1)
        for name in ("first", "second"):
            filters = p[f"{name}.weight"].reshape(3, 3, h.shape[-1], -1)
            h = jax.lax.conv_general_dilated(
                h, filters, (1, 1), "VALID", dimension_numbers=("NHWC", "HWIO", "NHWC")
            )
            h = jax.nn.relu(h + p[f"{name}.bias"])
        h = h.reshape(-1, 12, 2, 12, 2, 64).max(axis=(2, 4))
        # Our dense layer reads the pooled map tile by tile.
        h = h.reshape(-1, 6, 2, 6, 2, 64).transpose(0, 2, 4, 1, 3, 5).reshape(len(x), -1)
        return jax.nn.relu(h @ p["hidden.weight"] + p["hidden.bias"]) @ p["head.weight"] + p["head.bias"]

    x = jax.random.uniform(jax.random.key(1), (3, 1, 784))
    assert_same_function(MODELS["cnn"](Shape(1, 784, 64, 10)), reference, x, 1e-3)


def test_the_cnn_drops_units_in_training_only():
    network, x = MODELS["cnn"](Shape(1, 64, 64, 4)), jnp.ones((2, 1, 64))
    params, apply = network.init(np.random.default_rng(0)), jax.jit(network.apply)
    np.testing.assert_allclose(*apply(params, x, None), atol=1e-6)
    assert not np.allclose(*apply(params, x, jax.random.key(0)))


def test_dropout_keeps_the_mean_and_draws_afresh_for_each_key():
    ones = jnp.ones((128, 512))
    first, second = (
        np.asarray(dropout(ones, 0.25, jax.random.fold_in(jax.random.key(0), n), 0)) for n in (0, 1)
    )
    assert abs((first == 0).mean() - 0.25) < 0.01
    assert abs(first.mean() - 1) < 0.02
    for other in (second, np.roll(first, 1, 0), np.roll(first, 1, 1)):
        assert abs(np.corrcoef(first.ravel(), other.ravel())[0, 1]) < 0.02
    np.testing.assert_array_equal(dropout(ones, 0.25, None, 0), ones)
