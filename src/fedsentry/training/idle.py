"""Settings that were given and would have no effect. None is passed over in silence."""

import inspect
import logging
from collections.abc import Collection, Mapping
from dataclasses import fields
from typing import Any

from fedsentry.algorithms import CLIENT_RULES, SERVER_RULES
from fedsentry.algorithms.optimizers import optimizer_named
from fedsentry.errors import FedsentryError, listing
from fedsentry.settings import Settings
from fedsentry.traffic.names import key_of
from fedsentry.training.recipes import implied_by

log = logging.getLogger(__name__)


def check_used(given: Mapping[str, Any], config: Mapping[str, Any], runs: Collection[Settings]) -> None:
    """Name each of the user's choices that none of the `runs` heeds.

    One that is overruled is refused. One that is merely not read is a warning, since one file or one
    script may serve many kinds of run.
    """
    first = next(iter(runs))
    if both := [name for name in first.drop if key_of(name) in map(key_of, first.keep)]:
        raise FedsentryError(f"{listing(both)} is both to be dropped and to be kept. Choose one.")
    asked = Settings.checked(given)
    for name in given:
        if all(getattr(run, name) != getattr(asked, name) for run in runs):
            raise FedsentryError(f"Every run here sets its own {name}. Leave that out.")
    unread = {run: _for_other_methods(run) | _for_other_arrangements(run) for run in runs}
    for name in {**config, **given}:
        chosen = [run for run in runs if name not in given or getattr(run, name) == getattr(asked, name)]
        needs = [unread[run].get(name) for run in chosen]
        if all(needs) and any(getattr(run, name) != implied_by(run)[name] for run in chosen):
            log.warning("%s = %s has no effect without %s.", name, getattr(chosen[0], name), needs[0])


def _for_other_methods(run: Settings) -> dict[str, str]:
    """The parameters of the algorithms and of the privacy that `run` lacks, and what each needs."""
    users = {"q": ["qfedavg"], "trim": ["trimmed", "krum"]}
    for algorithm, rule in (*CLIENT_RULES.items(), *SERVER_RULES.items()):
        for parameter in fields(rule):
            users.setdefault(parameter.name, []).append(algorithm)
    del users["significance"]  # the G-Kernel judges every run by it
    parts = {run.client_rule, run.aggregation, run.server_rule}
    needs = {name: " or ".join(each) for name, each in users.items() if parts.isdisjoint(each)}
    if not run.epsilon:
        needs |= dict.fromkeys(("delta", "sample_rate", "clip"), "epsilon")
    return needs


def _for_other_arrangements(run: Settings) -> dict[str, str]:
    """The other settings that `run` does not read, and what each needs."""
    is_real = run.engine == "flare"
    takes_all_rows = CLIENT_RULES[run.client_rule].full_batch
    has_eps = "eps" in inspect.signature(optimizer_named(run.optimizer)).parameters
    rules = [
        (["sites"], run.split != "file" and not run.site_column, "the split iid or dirichlet"),
        (["test_share"], not run.test, "a test set that is drawn from the data"),
        (["bins", "whitening"], run.encoding == "bins" and not run.start_from, "a new encoder of bins"),
        (["hidden", "dropout"], run.model not in ("linear", "cnn"), "a model such as gru or mlp"),
        (["optimizer_eps"], has_eps, "an optimizer that has an eps"),
        (["batch"], not run.epsilon, "fixed batches; private steps go by sample_rate"),
        (["sample_rate"], not takes_all_rows, "sampled steps; fedsgd takes all rows"),
        (["gate_width"], run.gate == "wide", "the gate wide"),
        (["sampling"], run.fraction < 1, "a fraction below 1"),
        (["partial_work"], run.stragglers or is_real, "stragglers or real sites"),
        (["deadline", "quorum"], is_real, "real sites"),
    ]
    return {name: needs for names, is_read, needs in rules if not is_read for name in names}
