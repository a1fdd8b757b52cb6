"""Whatever the coordinator sends, one row moves a step's sum by no more than the clip."""

import dataclasses
import math

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from samples import flows, read

from fedsentry import FedsentryError
from fedsentry.features.encoder import Encoder, Feature
from fedsentry.models import Shape
from fedsentry.privacy.accounting import Terms
from fedsentry.privacy.ledger import Ledger
from fedsentry.privacy.noise import SystemNoise, noised
from fedsentry.simulation.federation import Federation
from fedsentry.training.clipping import clipped_sum
from fedsentry.training.continuing import first_model
from fedsentry.training.examples import Examples
from fedsentry.training.kernel import Kernel, kernel_for
from fedsentry.training.protocol import Task
from fedsentry.training.recipes import resolve

SHAPE = Shape(1, 32, 4, 2)
PLAIN_LOSS = (np.ones(2, np.float32), np.zeros(2, np.float32))
SEEDS = st.integers(0, 2**32)
CLIPS = st.sampled_from([1e-300, 1e-46, 1e-30, 1e-3, 1.0, 1e20, 1e39, 1e300])


class Centred:
    """An own model that would mix the rows of a batch, and whose loop needs float32."""

    def __init__(self, shape):
        self.shape = shape

    def init(self, rng):
        return {"inner": rng.normal(size=(self.shape.inputs, 4)), "outer": rng.normal(size=(4, 2))}

    def apply(self, params, x, key):
        h = x[:, 0] @ params["inner"]
        h, _ = jax.lax.scan(lambda _, each: (each, None), jnp.zeros(h.shape), h[None])
        return jnp.exp(h - 0.5 * h.mean(axis=0)) @ params["outer"]


OWN = kernel_for(f"{__name__}:Centred", SHAPE)
KERNELS = {name: kernel_for(name, SHAPE) for name in ("gru", "mlp", "linear")} | {"own": OWN}


def summed(kernel: Kernel, w, x, labels, clip, rows=None, loss=PLAIN_LOSS, inputs=None):
    examples = Examples(np.asarray(x, np.float32), np.asarray(labels, np.int32))
    rows = np.arange(len(x)) if rows is None else rows
    return np.asarray(clipped_sum(kernel, w, inputs, examples, rows, loss, clip), np.float64)


def length(vector):
    return math.hypot(*vector)


def extreme(rng, *shape):
    """Ordinary values, zeros, and some of every size that float32 has."""
    sizes = 10 ** rng.uniform(-45, 38.5, shape) * rng.choice([-1, 1], shape)
    values = np.where(rng.random(shape) < rng.choice([0, 0.05, 1]), sizes, rng.normal(size=shape))
    return np.where(rng.random(shape) < rng.choice([0, 0.5, 0.9]), 0, values).astype(np.float32)


@pytest.mark.parametrize("clip", [1e-6, 1.0])
def test_a_tiny_error_on_a_huge_input_is_cut(clip):
    kernel = KERNELS["mlp"]
    w = np.zeros_like(kernel.first_model(0))
    kernel.layout.part(w)["second.bias"][0] = 1.8e19
    kernel.layout.part(w)["head.bias"][0] = 43.7
    assert 0.999 * clip < length(summed(kernel, w, np.zeros((1, 32)), [0], clip)) <= clip


@pytest.mark.parametrize("model", KERNELS)
@settings(max_examples=150)
@given(SEEDS, CLIPS)
def test_a_row_adds_its_own_part_and_no_more_than_the_clip(model, seed, clip):
    rng = np.random.default_rng(seed)
    kernel = KERNELS[model]
    w = extreme(rng, len(kernel.first_model(0)))
    x = np.array([extreme(rng, 32) for _ in range(6)])
    x[0, 0] = rng.choice([np.nan, np.inf, 0])
    labels = rng.integers(2, size=6)
    loss = (np.abs(extreme(rng, 2)), extreme(rng, 2))
    each = [summed(kernel, w, x, labels, clip, np.array([row]), loss) for row in range(6)]
    assert all(length(part) <= clip for part in each)
    whole = summed(kernel, w, x, labels, clip, loss=loss)
    assert length(whole - np.sum(each, axis=0)) <= 1e-12 * clip


@pytest.mark.parametrize("model", ["linear", "own"])
@settings(max_examples=100)
@given(SEEDS, st.sampled_from([1e-40, 1e-25, 1.0, 1e25, 1e60]))
def test_gradients_of_any_size_are_cut_as_float64_cuts_them(model, seed, clip):
    """With weights of zero, both models' gradients are known in closed form."""
    rng = np.random.default_rng(seed)
    kernel = KERNELS[model]
    x = (rng.normal(size=(5, 32)) * 10 ** rng.uniform(-25, 35, (5, 1))).astype(np.float32)
    labels = rng.integers(2, size=5)
    weights = (10 ** rng.uniform(-30, 30, 2)).astype(np.float32)
    expected = 0
    for row, label in zip(x.astype(np.float64), labels, strict=True):
        error = (0.5 - np.eye(2)[label]) * float(weights[label])
        if model == "linear":
            gradient = np.r_[error, np.outer(row, error).ravel()]
        else:
            gradient = np.r_[np.zeros(32 * 4), np.tile(error, 4)]
        expected += gradient * min(1, clip / length(gradient))
    w = np.zeros_like(kernel.first_model(0))
    found = summed(kernel, w, x, labels, clip, loss=(weights, PLAIN_LOSS[1]))
    assert length(found - expected) <= 1e-4 * min(clip, float(weights.max()) * (1 + length(x.ravel())))


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@given(SEEDS, CLIPS)
def test_no_encoder_lets_a_row_exceed_the_clip(seed, clip):
    rng = np.random.default_rng(seed)
    features = [
        Feature(
            column=str(n),
            edges=np.sort(10 ** rng.uniform(-50, 40, 4)).tolist(),
            centres=extreme(rng, 3).tolist(),
            moments=extreme(rng, 2).tolist(),
        )
        for n in range(4)
    ]
    inputs = Encoder(encoding="bins", features=features, whitening=0.5).inputs
    kernel = KERNELS["mlp"]
    w = extreme(rng, len(kernel.first_model(0)))
    x = extreme(rng, 3, 4)
    for row in range(3):
        assert length(summed(kernel, w, x, [0, 1, 0], clip, np.array([row]), inputs=inputs)) <= clip


@pytest.mark.slow
@given(SEEDS, CLIPS)
def test_a_row_adds_no_more_than_the_clip_to_the_cnn(seed, clip):
    rng = np.random.default_rng(seed)
    kernel = kernel_for("cnn", Shape(1, 64, 4, 2))
    w = extreme(rng, len(kernel.first_model(0)))
    loss = (np.abs(extreme(rng, 2)), extreme(rng, 2))
    assert length(summed(kernel, w, extreme(rng, 1, 64), [0], clip, loss=loss)) <= clip


@pytest.mark.parametrize("model", ["linear", "own"])
def test_rounding_in_a_large_sum_does_not_add_to_a_rows_part(model):
    kernel = KERNELS[model]
    rng = np.random.default_rng(0)
    x = rng.normal(1, 0.1, (100_000, 32))
    w = np.zeros_like(kernel.first_model(0))
    labels = np.zeros(len(x))
    rest = np.arange(1, len(x))
    moved = summed(kernel, w, x, labels, 0.3) - summed(kernel, w, x, labels, 0.3, rest)
    assert length(moved) <= 0.3
    assert length(moved - summed(kernel, w, x[:1], [0], 0.3)) < 1e-6


@pytest.mark.parametrize("model", ["gru", "mlp", "linear"])
def test_a_rows_gradient_does_not_depend_on_its_place_among_the_others(model):
    """Else one row, by moving all later ones, could change the gradients of all."""
    kernel = kernel_for(model, Shape(1, 45, 7, 2))
    x = np.r_[np.random.default_rng(0).normal(size=(1, 45)), np.full((1, 45), np.nan)]
    found = [
        summed(kernel, kernel.first_model(0), x, [0, 0], 1e9, np.array([1] * place + [0]))
        for place in range(70)
    ]
    assert found[0].any()
    assert len(np.unique(found, axis=0)) == 1


def private_site(folder, **given):
    table = read(flows(1000))
    settings = resolve({"epsilon": 30, "sites": 1, "rounds": 2, "model": "mlp", "hidden": 4} | given)
    federation = Federation.of(table, table.labels, settings, folder)
    site = federation.sites[0]
    site.prepare(federation.plan)
    return site, Task(1, first_model(federation.plan), {}, 1.0)


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("clip", [1e-300, 1e-46, 1e39, 1e300])
def test_whether_a_row_was_drawn_does_not_decide_whether_an_update_is_finite(tmp_path, clip):
    site, task = private_site(tmp_path, clip=clip)
    # Under these weights a benign row has no gradient at all.
    w = np.zeros_like(task.model)
    site.trainer.kernel.layout.part(w)["head.bias"][0] = 1000
    task = dataclasses.replace(task, model=w, share=0)
    with_rows = site.train(task).update.delta
    site.training = Examples(site.training.packed[:0], site.training.labels[:0])
    np.testing.assert_array_equal(np.isnan(with_rows), np.isnan(site.train(task).update.delta))


@pytest.mark.parametrize("rows", [0, 900])
@pytest.mark.parametrize(
    "spoil",
    [lambda w: w.astype(np.int32), lambda w: np.r_[w, w], lambda w: w[:, None]],
    ids=["whole numbers", "too long", "a column"],
)
def test_odd_weights_are_refused_whether_or_not_a_row_is_drawn(tmp_path, spoil, rows):
    site, task = private_site(tmp_path)
    site.training = Examples(site.training.packed[:rows], site.training.labels[:rows])
    with pytest.raises(FedsentryError, match="not those of the run's model"):
        site.train(dataclasses.replace(task, model=spoil(task.model)))


def test_a_call_that_fails_for_a_row_fails_for_none_too():
    kernel = KERNELS["linear"]
    three_shifts = (PLAIN_LOSS[0], np.zeros(3, np.float32))
    with pytest.raises(ValueError, match="Incompatible shapes"):
        summed(kernel, kernel.first_model(0), np.zeros((1, 32)), [0], 1.0, np.arange(0), three_shifts)


def test_steps_that_fail_are_paid_for(tmp_path):
    account = Ledger(tmp_path, 4, 1e-6).admit("job", Terms(3, 1e-8, 0.125, 8, 2))
    for _ in range(2):
        with pytest.raises(ZeroDivisionError):
            account.steps("the same question", 8, lambda: 1 / 0)
    assert account.steps("the same question", 8, lambda: np.zeros(1)) is None


@pytest.mark.parametrize("sensitivity", [1e-305, 1.0, 1e300])
def test_noise_has_its_deviation_at_any_clip_and_hides_the_last_bits(sensitivity):
    values = np.full(100_000, sensitivity / 3)
    found = noised(values, sensitivity, 2.0, SystemNoise()) / sensitivity
    assert found.mean() == pytest.approx(1 / 3, abs=0.04)
    assert found.std() == pytest.approx(2, rel=0.02)
    np.testing.assert_allclose(found * 2**19, np.round(found * 2**19), rtol=0, atol=1e-6)
