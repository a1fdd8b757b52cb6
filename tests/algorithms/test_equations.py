"""Three rounds of each algorithm through `fedsentry.train`, against its equations worked out here in NumPy.

The model is logistic regression and each batch is a whole site, so the oracle needs neither automatic
differentiation nor the product's shuffling.
"""

import numpy as np
import pytest

import fedsentry
from fedsentry.algorithms import FEDERATED
from fedsentry.models import MODELS, Shape

FEATURES, CLASSES, STEPS, LR, ETA, ROUNDS = 4, 3, 3, 0.2, 0.3, 3
BETA, MU, Q, TAU = 0.7, 0.5, 2.0, 1e-3
COMMON = {"model": "linear", "encoding": "raw", "recipe": "plain", "site_split": "100/0/0", "batch": 128}
COMMON |= {"rounds": ROUNDS, "lr": LR, "epochs": STEPS, "gate": "none", "test_share": 0}


def make_sites(sizes):
    rng = np.random.default_rng(0)
    labels = [rng.choice(CLASSES, size, p=rng.dirichlet([2] * CLASSES)) for size in sizes]
    return {
        f"s{n}": ((rng.normal(size=(len(y), FEATURES)) + y[:, None] - n / 3).astype("f4"), y)
        for n, y in enumerate(labels)
    }


SITES = make_sites([30, 55, 80, 41, 100])


def vector(weights):
    return np.r_[weights["head.weight"].ravel(), weights["head.bias"]].astype(float)


START = vector(MODELS["linear"](Shape(1, FEATURES, 1, CLASSES)).init(np.random.default_rng(0)))


def loss_and_gradient(w, x, y):
    p = np.exp(x @ w[:-CLASSES].reshape(FEATURES, CLASSES) + w[-CLASSES:])
    p /= p.sum(axis=1, keepdims=True)
    error = (p - np.eye(CLASSES)[y]) / len(y)
    return -np.log(p[np.arange(len(y)), y]).mean(), np.r_[(x.T @ error).ravel(), error.sum(axis=0)]


def gaussian_gate(w, x):
    parts = []
    for layer in (slice(None, -CLASSES), slice(-CLASSES, None)):
        mean, deviation = x[layer].mean(), max(x[layer].std(), 0.01)
        density = np.exp(-0.5 * ((w[layer] - mean) / deviation) ** 2) / np.sqrt(2 * np.pi) / deviation
        parts.append(np.where(np.abs(w[layer] - mean) < 1.959964 * deviation, density / 2, 0))
    return np.concatenate(parts)


def oracle(name, asked=lambda t: range(len(SITES))):
    sites, x = list(SITES.values()), START.copy()
    m, g, c, momentum, v = *np.zeros((4, len(x))), np.full(len(x), TAU**2)
    c_k = np.zeros((len(sites), len(x)))
    for t in range(1, ROUNDS + 1):
        chosen, deltas = list(asked(t)), []
        for k in chosen:
            w = x.copy()
            for _ in range(1 if name == "fedsgd" else STEPS):
                gradient = loss_and_gradient(w, *sites[k])[1]
                w -= LR * {
                    "fedavgm-client": BETA * gradient + (1 - BETA) * g,
                    "fedprox": gradient + MU * (w - x),
                    "gfedprox": gradient + 2 * MU / 10 * gaussian_gate(w, x) * (w - x),
                    "scaffold": gradient - c_k[k] + c,
                }.get(name, gradient)
            deltas.append(w - x)
        deltas, rows = np.array(deltas), np.array([len(sites[k][1]) for k in chosen])
        delta = rows @ deltas / rows.sum()
        g = -delta / (LR * STEPS)
        new = c_k[chosen] - c - deltas / (STEPS * LR)
        c, c_k[chosen] = c + (new - c_k[chosen]).sum(axis=0) / len(sites), new
        if name == "fedavgm":
            momentum = BETA * momentum + delta
            delta = ETA * momentum
        elif name == "fedopt":  # Adam as Kingma and Ba define it, with bias correction
            m, momentum = 0.9 * m - 0.1 * delta, 0.999 * momentum + 0.001 * delta**2
            delta = -ETA * m / (1 - 0.9**t) / (np.sqrt(momentum / (1 - 0.999**t)) + 1e-8)
        elif name in ("fedadagrad", "fedadam", "fedyogi"):
            m = delta if name == "fedadagrad" else 0.9 * m + 0.1 * delta
            v = {
                "fedadagrad": v + delta**2,
                "fedadam": 0.99 * v + 0.01 * delta**2,
                "fedyogi": v - 0.01 * delta**2 * np.sign(v - delta**2),
            }[name]
            delta = ETA * m / (np.sqrt(v) + TAU)
        elif name == "qfedavg":
            f, d = np.array([loss_and_gradient(x, *site)[0] for site in sites]), -deltas / LR
            delta = -(f**Q) @ d / (Q * f ** (Q - 1) * (d**2).sum(axis=1) + f**Q / LR).sum()
        elif name == "median":
            delta = np.median(deltas, axis=0)
        elif name == "trimmed":
            delta = np.sort(deltas, axis=0)[1:-1].mean(axis=0)
        elif name == "krum":
            delta = min(deltas, key=lambda one: sum(sorted(((deltas - one) ** 2).sum(axis=1))[1:3]))
        x = x + delta
    return x


def trained(folder, sites=SITES, **settings):
    run = fedsentry.train(sites, folder, **COMMON | settings)
    return vector(fedsentry.load(run).weights)


@pytest.mark.parametrize("name", FEDERATED)
def test_three_rounds_match_the_equations(name, tmp_path):
    settings = {"beta": BETA, "mu": MU / 10 if name == "gfedprox" else MU, "q": Q}
    settings |= {"server_lr": ETA} if FEDERATED[name].server_rule and name != "fedavg" else {}
    settings |= {"epochs": 1} if name == "fedsgd" else {}
    expected = oracle(name)
    assert name == "fedavg" or np.abs(expected - oracle("fedavg")).max() > 1e-3
    np.testing.assert_allclose(trained(tmp_path, algorithm=name, **settings), expected, atol=3e-5)


def test_scaffold_matches_its_equations_when_only_some_sites_take_part(tmp_path):
    run = fedsentry.train(SITES, tmp_path, **COMMON, algorithm="scaffold", fraction=0.6)
    asked = [
        [k for k, site in enumerate(event["sites"].values()) if site["status"] == "accepted"]
        for event in run.rounds()
    ]
    assert [len(each) for each in asked] == [3, 3, 3]
    np.testing.assert_allclose(
        vector(fedsentry.load(run).weights), oracle("scaffold", lambda t: asked[t - 1]), atol=3e-5
    )


@pytest.mark.parametrize(
    ("special", "general"),
    [
        ({"algorithm": "fedprox", "mu": 0}, {}),
        ({"algorithm": "qfedavg", "q": 0}, {}),
        ({"algorithm": "fedavgm", "beta": 0}, {}),
        ({"algorithm": "fedopt", "server_optimizer": "sgd", "server_lr": 1}, {}),
        ({"algorithm": "gfedprox", "fixed_g": 0.5, "mu": MU}, {"algorithm": "fedprox", "mu": MU}),
    ],
    ids=lambda each: each.get("algorithm", "fedavg"),
)
def test_special_cases_reduce_to_simpler_algorithms(special, general, tmp_path):
    equal = make_sites([50] * 4)
    found, expected = (
        trained(tmp_path / str(n), equal, batch=16, **each) for n, each in enumerate((special, general))
    )
    np.testing.assert_allclose(found, expected, atol=1e-6)


def test_fedsgd_is_one_gradient_step_on_the_pooled_rows(tmp_path):
    x, y = (np.concatenate(part) for part in zip(*SITES.values(), strict=True))
    found = trained(tmp_path, algorithm="fedsgd", rounds=1, epochs=1, batch=16)
    np.testing.assert_allclose(found, START - LR * loss_and_gradient(START, x, y)[1], atol=1e-6)


def test_a_long_round_keeps_its_optimiser_state_from_one_buffer_to_the_next(tmp_path):
    x, y = SITES["s0"]
    w, velocity = START.copy(), 0
    for _ in range(2):
        m, velocity = 0, 0
        for t in range(1, 301):
            gradient = loss_and_gradient(w, x, y)[1]
            m, velocity = 0.9 * m + 0.1 * gradient, 0.999 * velocity + 0.001 * gradient**2
            w -= 1e-3 * m / (1 - 0.9**t) / (np.sqrt(velocity / (1 - 0.999**t)) + 1e-8)
    found = trained(tmp_path, {"s0": (x, y)}, optimizer="adam", lr=1e-3, epochs=300, rounds=2)
    np.testing.assert_allclose(found, w, atol=1e-4)
