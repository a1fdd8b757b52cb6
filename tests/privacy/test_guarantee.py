import dataclasses
import math
import typing

import jax
import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from prv_accountant import GaussianMechanism, PoissonSubsampledGaussianMechanism, PRVAccountant
from samples import flows, model_bytes, read
from scipy import stats

import fedsentry
from fedsentry import FedsentryError
from fedsentry.features.grid import COARSE_CELLS
from fedsentry.models import Shape
from fedsentry.privacy.accounting import Terms
from fedsentry.privacy.noise import SystemNoise
from fedsentry.privacy.release import private_summary
from fedsentry.simulation.federation import Federation
from fedsentry.simulation.splits import deal
from fedsentry.training import private_site, protocol
from fedsentry.training.clipping import clipped_sum
from fedsentry.training.continuing import first_model
from fedsentry.training.examples import Examples
from fedsentry.training.kernel import kernel_for
from fedsentry.training.recipes import resolve

PRIVATE = {"epsilon": 3, "sites": 2, "rounds": 4, "split": "iid"}


def one_site(folder, frame=None, **settings):
    table = read(flows(3000) if frame is None else frame)
    federation = Federation.of(table, table.labels, resolve(PRIVATE | {"sites": 1} | settings), folder)
    federation.sites[0].prepare(federation.plan)
    return federation.sites[0], protocol.Task(1, first_model(federation.plan), {}, 1.0)


class Fixed:
    """Stands in for noise, so that what it would hide can be measured."""

    def __init__(self, value=0.0):
        self.value = value

    def random(self, size):
        return np.zeros(size)

    def standard_normal(self, size):
        return np.full(size, self.value)


@pytest.mark.parametrize(
    "terms", [Terms(3, 1e-8, 0.125, 8, 50), Terms(1, 1e-6, 0.01, 100, 5), Terms(8, 1e-8, 1, 1, 30)], ids=str
)
def test_epsilon_matches_an_independent_accountant(terms):
    spent = terms.spent(terms.rounds)
    mechanisms = [
        GaussianMechanism(spent["summary_noise_multiplier"]),
        PoissonSubsampledGaussianMechanism(spent["sample_rate"], spent["noise_multiplier"]),
    ]
    counts = [1, spent["steps"]]
    oracle = PRVAccountant(mechanisms, 0.005 * terms.epsilon, terms.delta / 1000, counts)
    assert spent["epsilon"] == pytest.approx(oracle.compute_epsilon(terms.delta, counts)[1], rel=0.02)
    assert terms.spent(1)["epsilon"] < 0.99 * terms.epsilon < spent["epsilon"] <= terms.epsilon


def test_the_noise_of_a_step_has_the_stated_deviation(tmp_path, monkeypatch):
    site, task = one_site(tmp_path, clip=0.5)
    sizes = []
    monkeypatch.setattr(
        private_site, "clipped_sum", lambda *given: sizes.append(len(given[4])) or np.zeros_like(task.model)
    )
    monkeypatch.setattr(site, "_noise", lambda _: SystemNoise())
    noise = np.concatenate([site.train(task).update.delta for _ in range(20)])
    terms = site.terms
    stated = (
        terms.spent(1)["noise_multiplier"]
        * 0.5
        * math.sqrt(terms.steps_a_round)
        / (terms.sample_rate * site.rows)
    )
    assert noise.std() == pytest.approx(stated, rel=0.02)
    assert stats.kstest(SystemNoise().standard_normal(100_000), "norm").pvalue > 1e-7
    # Poisson sampling: the batch's size is binomial, not fixed.
    rows, rate = len(site.training), terms.sample_rate
    assert np.mean(sizes) == pytest.approx(rows * rate, rel=0.03)
    assert np.std(sizes) == pytest.approx(math.sqrt(rows * rate * (1 - rate)), rel=0.35)


@pytest.mark.parametrize("model", ["gru", "mlp", "linear", "cnn"])
def test_each_row_adds_its_own_gradient_cut_to_the_clip_norm(model):
    rng, kernel = np.random.default_rng(0), kernel_for(model, Shape(1, 64, 8, 3))
    x = (rng.normal(size=(70, 64)) * rng.lognormal(-2, 2, (70, 1))).astype(np.float32)
    x[0], x[1] = 1e30, np.nan
    examples, w = Examples(x, rng.integers(3, size=70).astype(np.int32)), kernel.first_model(0)
    weights, shift = np.array([0.2, 1, 5], np.float32), np.array([0, 1, -1], np.float32)

    def total(rows):
        return clipped_sum(kernel, w, None, examples, np.array(rows), (weights, shift), 1.5)

    @jax.jit
    @jax.grad
    def gradient(flat, row, label):
        logits = kernel.network.apply(kernel.layout.part(flat), row[None, None], None)[0]
        return -jax.nn.log_softmax(logits + shift)[label] * jax.numpy.asarray(weights)[label]

    each = np.array([gradient(w, row, label) for row, label in zip(x[2:], examples.labels[2:], strict=True)])
    lengths = np.linalg.norm(each, axis=1, keepdims=True)
    assert lengths.min() < 1.5 < lengths.max()
    np.testing.assert_allclose(
        total(range(2, 70)), (each * np.minimum(1, 1.5 / lengths)).sum(axis=0), atol=2e-4
    )
    for row in range(8):
        assert np.linalg.norm(total(range(70)) - total(np.delete(np.arange(70), row))) <= 1.5 * 1.0001


@given(
    st.floats(width=32),
    st.sampled_from(["tcp", "udp", "", "7"]),
    st.sampled_from(["Benign", "Scan"]),
    st.sampled_from([80, 443]),
)
def test_one_row_moves_the_summary_by_no_more_than_its_noise_allows(number, word, label, port):
    rows = flows(600).with_columns(dport=pl.when(pl.col("Packets") > 8).then(80).otherwise(443))
    extra = rows[:1].with_columns(Duration=number, Proto=pl.lit(word), Label=pl.lit(label), dport=port)
    terms = Terms(100, 1e-4, 1, 1, 1)

    def counts(frame, noise):
        table = read(frame)
        summary = private_summary(table.cells, table.labels, "bins", terms, Fixed(noise))
        by_column = [
            [*each.histogram.values(), *(each.words[word] for word in sorted(each.words))]
            for each in summary.columns.values()
        ]
        return np.concatenate([[summary.rows, *summary.classes.values()], *by_column]), summary

    (before, summary), (after, _) = (
        counts(rows, 0),
        counts(pl.concat([rows, extra], how="vertical_relaxed"), 0),
    )
    assert all(len(each.histogram) == len(COARSE_CELLS) for each in summary.columns.values())
    # One step of 1,000 deviations shows each count's own deviation. The rows' is that of the classes,
    # doubled.
    deviations = (counts(rows, 1000)[0] - before) / 1000
    deviations[0] = 2 * deviations[1]
    assert 0 < np.linalg.norm((after - before) / deviations) <= 1.005 / terms.summary_noise


def test_a_name_that_few_rows_carry_stays_at_the_site(tmp_path):
    secret = flows(5, seed=1).with_columns(Proto=pl.lit("secret"), Label=pl.lit("Secret"))
    site, _ = one_site(tmp_path, pl.concat([flows(6000), secret]))
    assert "secret" not in repr(site.summarise("bins")).lower()
    assert set(site.summary.columns["proto"].words) == {"tcp", "udp"}


def test_one_more_row_moves_no_other_between_a_sites_parts():
    settings = resolve(PRIVATE | {"sites": 1, "test_share": 0})
    tables = read(flows()), read(flows()[1:])
    more, fewer = (deal(table, table.labels, settings).training for table in tables)
    np.testing.assert_array_equal(more[more > 0] - 1, fewer)
    assert 0.87 < len(more) / 1500 < 0.93


# Every field of every message that a site sends, and what pays for it.
SUMMARY, STEPS, PUBLIC, UNSENT = (
    "the noisy summary",
    "the noisy steps",
    "the job and the site's settings",
    "not sent",
)
BUDGET = {
    **dict.fromkeys(("Summary.classes", "Summary.benign", "Summary.other_rows", "Update.rows"), SUMMARY),
    **dict.fromkeys(("Column.histogram", "Column.words", "Column.gaps", "Column.looks_like"), SUMMARY),
    **dict.fromkeys(("Update.delta", "Update.control", "Reply.remarks"), STEPS),
    **dict.fromkeys(
        ("Summary.active_timeout", "Column.noise", "Column.varies", "Update.steps", "Reply.partial"), PUBLIC
    ),
    **dict.fromkeys(("Column.moments", "Column.restates_label", "Update.loss", "Reply.own"), UNSENT),
    **dict.fromkeys(("Evaluation.validation", "Evaluation.test"), UNSENT),
    **dict.fromkeys(("Review.validation", "Review.test", "Review.benign_mean"), UNSENT),
}


def fields_of(message):
    for field in dataclasses.fields(message):
        value = getattr(message, field.name)
        inner = [
            each
            for each in (value.values() if isinstance(value, dict) else [value])
            if dataclasses.is_dataclass(each)
        ]
        if not inner:
            yield f"{type(message).__name__}.{field.name}", value
        for each in inner:
            yield from fields_of(each)


@pytest.mark.parametrize("algorithm", ["gfedprox", "scaffold"])
def test_every_field_that_a_site_sends_has_a_budget(algorithm, tmp_path, monkeypatch):
    """With the two mechanisms' outputs held fixed, nothing that is sent may depend on the rows."""
    questions = {name for name in vars(protocol.Sites) if not name.startswith("_")}
    assert questions == {"summarise", "prepare", "train", "evaluate", "review", "explain"}
    assert typing.get_type_hints(protocol.Sites.prepare)["return"] is type(None)

    def sent(frame):
        site, task = one_site(tmp_path, frame, algorithm=algorithm, encoding="zscore", site_split="60/20/20")
        task = dataclasses.replace(task, shared=site.rule.init(task.model))
        assert site.explain(task.model, ()) is None
        messages = (
            site.summarise("zscore"),
            site.train(task),
            site.evaluate(task.model),
            site.review(task.model),
        )
        return site, [each for message in messages for each in fields_of(message)]

    monkeypatch.setattr(private_site, "clipped_sum", lambda _, w, *rest: np.zeros_like(w))
    monkeypatch.setattr(private_site.PrivateSite, "_noise", lambda *_: Fixed(0.1))
    site, first = sent(flows(4000))
    assert {name for name, _ in first} == set(BUDGET)
    assert all(value in (None, (0, 0.0, 0.0)) for name, value in first if BUDGET[name] == UNSENT)
    other = flows(2500, seed=1).with_columns(Packets=7)
    public = [[each for each in found if BUDGET[each[0]] == PUBLIC] for found in (first, sent(other)[1])]
    assert public[0] == public[1]
    monkeypatch.setattr(private_site, "private_summary", lambda *_: site.summary)
    np.testing.assert_equal(sent(other)[1], first)


def audited_epsilon(folder):
    """Steinke, Nasr and Jagielski 2023: plant rows at random, guess which from the model, and bound ε
    from below.
    """
    rng, planted = np.random.default_rng(0), 600
    included = rng.random(planted) < 0.5
    x = np.r_[10 * np.eye(planted)[included], np.zeros((1000, planted))]
    y = np.r_[np.ones(included.sum(), int), np.arange(1000) % 2]
    settings = {
        "epsilon": 2,
        "model": "linear",
        "encoding": "raw",
        "sites": 1,
        "test_share": 0,
        "site_split": "100/0/0",
        "rounds": 4,
    }
    trained = fedsentry.load(fedsentry.train((x, y), folder, **settings))
    kernel = kernel_for("linear", trained.card.shape)
    moved = kernel.layout.part(trained.model - kernel.first_model(0))["head.weight"] @ [-1, 1]
    order, guesses = moved.argsort(), 100
    right = included[order[-guesses:]].sum() + (~included[order[:guesses]]).sum()
    accuracy = stats.beta.ppf(0.05, right, 2 * guesses - right + 1)
    return math.log(accuracy / (1 - accuracy))


def test_an_audit_stays_below_epsilon_and_fails_without_the_noise(tmp_path, monkeypatch):
    assert audited_epsilon(tmp_path / "noisy") < 2
    monkeypatch.setattr(private_site.PrivateSite, "_noise", lambda *_: Fixed())
    assert audited_epsilon(tmp_path / "silent") > 2


def test_a_private_run_learns_states_its_epsilon_and_repeats_with_its_seed(tmp_path):
    runs = [
        fedsentry.train(flows(6000), tmp_path / name, threads=n, **PRIVATE) for n, name in enumerate("ab", 1)
    ]
    assert model_bytes(runs[0]) == model_bytes(runs[1])
    summary, spent = runs[0].summary, [event["privacy"]["epsilon"] for event in runs[0].rounds()]
    assert summary["test"]["weighted_f1"] > 0.85
    assert spent == sorted(set(spent))
    assert 2.97 < summary["privacy"]["epsilon"] == spent[-1] <= 3


@pytest.mark.parametrize(
    "settings",
    [{"window": 2}, {"keep": "ctx_orig_flows"}, {"algorithm": "qfedavg"}, {"target": 0.9}],
    ids=str,
)
def test_a_pairing_that_the_budget_does_not_cover_is_refused(settings):
    with pytest.raises(FedsentryError, match="epsilon does not go with"):
        resolve(PRIVATE | settings)


def test_context_features_are_left_out(wards):
    found = fedsentry.inspect(wards / "train", rules=wards / "rules.toml", epsilon=8, split="file")
    assert "sums up other rows" in found["left_out"]["ctx_orig_flows"]
    assert not any(name.startswith("ctx_") for name in found["used"])
