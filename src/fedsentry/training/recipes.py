"""Settings in layers: the recipe, the algorithm's preset, a settings file, and the user's own choices."""

from collections.abc import Collection, Mapping
from typing import Any

from fedsentry.algorithms import AGGREGATIONS, ALGORITHMS, BASELINES, CLIENT_RULES, SERVER_RULES
from fedsentry.algorithms.optimizers import optimizer_named
from fedsentry.errors import FedsentryError, suggestion
from fedsentry.models import factory_named
from fedsentry.settings import Settings
from fedsentry.traffic.names import is_context, key_of
from fedsentry.training.continuing import inherited

RECIPES: dict[str, dict[str, object]] = {
    "tuned": {},  # the defaults of `Settings`
    # Kirch's set-up. The thesis ran 100 epochs.
    "plain": {
        "encoding": "zscore",
        "optimizer": "sgd",
        "optimizer_eps": 1e-8,
        "dropout": 0.0,
        "even_pace": False,
        "whitening": 0.0,
        "bins": 16,
        "lr": 0.01,
        "schedule": "constant",
        "class_weight_power": 0.0,
        "prior_shift": 0.0,
        "site_split": "60/20/20",
        "gate": "none",
        "hidden": 64,
        "batch": 64,
        "epochs": 1,
    },
}


PRIVATE: dict[str, dict[str, object]] = {
    # Validation counts are not worth their budget. Every weight takes noise, so a small model learns more.
    "both": {"site_split": "90/0/10", "epochs": 1, "dropout": 0.0, "even_pace": False},
    "tuned": {
        "hidden": 32,
        "bins": 8,
        "whitening": 0.0,
        "optimizer": "sgd",
        "lr": 1.0,
        "class_weight_power": 0.3,
        "prior_shift": 0.5,
    },
}


def resolve(given: Mapping[str, Any], config: Mapping[str, Any] | None = None) -> Settings:
    """Checked settings. What a file only repeats from its own presets gives way to another preset."""
    config = config or {}
    if ":" in str(config.get("model")) and "model" not in given:
        raise FedsentryError(
            f"The settings name the model {config['model']}, and a name in a file is never imported. "
            "If you trust it, pass it with --model."
        )
    in_file = Settings.checked(config)
    implied = implied_by(in_file)
    stored = in_file.model_dump()
    chosen = {name: stored[name] for name in config if stored[name] != implied[name]} | dict(given)
    if chosen.get("start_from"):
        chosen |= inherited(chosen)
    settings = Settings.checked(implied_by(Settings.checked(chosen)) | chosen)
    _check_names(settings)
    _check_pairings(settings)
    return settings


def implied_by(settings: Settings) -> dict[str, Any]:
    """The value of every setting under the recipe and the presets that `settings` names."""
    _known("algorithm", settings.algorithm, ALGORITHMS)
    preset = ALGORITHMS[settings.algorithm]
    values: dict[str, Any] = Settings().model_dump() | RECIPES[settings.recipe]
    values |= {
        part: settings.algorithm
        for part in ("client_rule", "aggregation", "server_rule")
        if getattr(preset, part)
    }
    values |= {**preset.both, **getattr(preset, settings.recipe)}
    if settings.epsilon:
        values |= PRIVATE["both"] | PRIVATE.get(settings.recipe, {})
    # The algorithms that work by SGD have one rate for all sites in their equations.
    if "sgd" in (values["optimizer"], settings.optimizer):
        values["even_pace"] = False
    if settings.encoding != "bins":
        values["dropout"] = 0.0
    if settings.model == "cnn":
        values["encoding"] = "raw"
        if settings.recipe == "tuned":
            values["lr"] /= 5
    return values


def _known(what: str, name: str, names: Collection[str]) -> None:
    if name not in names:
        raise FedsentryError(f"There is no {what} {name!r}. {suggestion(name, names)}")


def _check_names(settings: Settings) -> None:
    _known("client rule", settings.client_rule, CLIENT_RULES)
    _known("aggregation", settings.aggregation, AGGREGATIONS)
    _known("server rule", settings.server_rule, SERVER_RULES)
    optimizer_named(settings.optimizer)
    optimizer_named(settings.server_optimizer)
    factory_named(settings.model)


def _check_pairings(s: Settings) -> None:
    client, rule = CLIENT_RULES[s.client_rule], f"client_rule {s.client_rule}"
    not_sgd = f"optimizer {s.optimizer}" if s.optimizer != "sgd" else ""
    baseline = f"algorithm {s.algorithm}" if s.algorithm in BASELINES else ""
    private = s.epsilon and "epsilon"
    refused = [
        (private, s.window > 1 and f"window {s.window}", "a row would enter several examples"),
        (
            private,
            next((f"keep {name}" for name in s.keep if is_context(key_of(name))), ""),
            "a row enters the context of many others",
        ),
        (private, s.aggregation == "qfedavg" and "aggregation qfedavg", "it needs the sites' losses"),
        (private, s.dropout and "dropout", "private steps drop nothing"),
        (private, s.even_pace and "even_pace", "private sites all take as many steps"),
        (private, s.target and "target", "validation scores stay at the sites"),
        (private, s.algorithm == "alone" and baseline, "a site alone releases nothing"),
        (client.needs_sgd and rule, not_sgd, "its equations assume local SGD"),
        (s.aggregation == "qfedavg" and "aggregation qfedavg", not_sgd, "its equations assume local SGD"),
        (client.needs_sgd and rule, s.even_pace and "even_pace", "its equations assume one local rate"),
        (
            s.aggregation == "qfedavg" and "aggregation qfedavg",
            s.even_pace and "even_pace",
            "its equations assume one local rate",
        ),
        (client.full_batch and rule, s.epochs > 1 and f"epochs {s.epochs}", "it takes one gradient a round"),
        (client.full_batch and rule, s.stragglers and "stragglers", "one gradient has no partial work"),
        (
            client.sends_control and rule,
            s.aggregation != "mean" and f"aggregation {s.aggregation}",
            "its control variates track the mean",
        ),
        (baseline, s.fault and "fault", "a baseline has no other site to spoil"),
        (baseline, s.stragglers and "stragglers", "a baseline waits for nobody"),
        (s.algorithm == "alone" and baseline, s.gain and "gain", "gain compares another algorithm with it"),
        (s.model == "cnn" and "model cnn", s.window > 1 and f"window {s.window}", "it reads one image"),
        (
            s.model == "cnn" and "model cnn",
            s.encoding != "raw" and f"encoding {s.encoding}",
            "it reads pixels",
        ),
        (
            s.target and "target",
            not s.site_shares[1] and f"site_split {s.site_split}",
            "it needs validation rows",
        ),
    ]
    for first, second, reason in refused:
        if first and second:
            raise FedsentryError(f"{first} does not go with {second}: {reason}. Change one of the two.")
