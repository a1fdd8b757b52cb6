"""A whole simulated run, from a table to a finished run folder."""

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

import jax
import numpy as np

from fedsentry.engines.batched import BatchedSites
from fedsentry.engines.threads import ThreadedSites
from fedsentry.runs.folder import RunFolder
from fedsentry.settings import Settings
from fedsentry.simulation.alone import Alone, gains
from fedsentry.simulation.audit import check_trainable, seen_in_training
from fedsentry.simulation.earlier import against_earlier
from fedsentry.simulation.federation import Federation
from fedsentry.traffic.labels import classes_for
from fedsentry.traffic.table import Table
from fedsentry.training.continuing import check_new_data
from fedsentry.training.coordinator import Coordinator
from fedsentry.training.finishing import Finished
from fedsentry.training.holding import Holding, tally
from fedsentry.training.kernel import kernel_for
from fedsentry.training.loop import OnRound, run_rounds
from fedsentry.training.metrics import Scores, full_scores
from fedsentry.training.outcome import with_warnings
from fedsentry.training.protocol import Plan
from fedsentry.training.recipes import resolve

# What a run that trains each site alone does not take over from the run that it is compared with.
_NOT_WHEN_ALONE = {"gain", "fault", "stragglers", "fraction", "sparsity", "target", "engine", "epsilon"}
_PRESET = {
    "algorithm",
    "client_rule",
    "aggregation",
    "server_rule",
    "server_lr",
    "gate",
    "optimizer",
    "lr",
    "schedule",
    "prior_shift",
}


# Plays the rounds of a started run, and returns what `run_rounds` does.
Engine = Callable[[Federation, RunFolder, OnRound | None], tuple[Finished | None, dict[str, Any]]]


def on_threads(
    federation: Federation, folder: RunFolder, on_round: OnRound | None
) -> tuple[Finished | None, dict[str, Any]]:
    plan = federation.plan
    batched = (
        jax.default_backend() != "cpu" if plan.settings.batch_sites is None else plan.settings.batch_sites
    )
    sites, test = (
        (BatchedSites if batched else ThreadedSites)(federation.sites, plan.settings.threads),
        federation.test_examples,
    )
    sites.prepare(plan)
    if plan.settings.algorithm == "alone":
        return run_rounds(Alone(plan, federation.sites, test), plan, folder, on_round)
    rows = {site.name: site.rows for site in federation.sites}
    return run_rounds(Coordinator(plan, sites, rows, test), plan, folder, on_round)


def simulate(
    table: Table,
    settings: Settings,
    out: Path,
    resume: bool,
    on_round: OnRound | None = None,
    engine: Engine = on_threads,
) -> dict[str, Any]:
    """Returns the summary. Bad data or settings are refused before anything is written."""
    folder = RunFolder(out)
    classes = classes_for(table.labels, settings.task, settings.benign)
    check_trainable(table, classes, settings)
    federation = Federation.of(table, classes, settings, out)
    federation = replace(federation, test=_as_detect_reads(federation.test, table))
    kernel_for(settings.model, federation.plan.card.shape)
    if settings.start_from and not (resume and folder.started):
        check_new_data(federation.plan, _training_rows(federation))
    with folder.locked():
        if not (resume and folder.started):
            folder.check_unused()
            facts = {
                "fingerprint": table.fingerprint(),
                "data": federation.description(),
                "sites": federation.site_facts(),
            }
            folder.start(federation.plan.settings, facts | federation.plan.as_facts())
        else:
            federation.check_is_as_begun(folder.facts(), out)
            federation = replace(federation, plan=Plan.from_facts(federation.plan.settings, folder.facts()))
        if not folder.finished:
            summary = _summary(federation, folder.facts(), *engine(federation, folder, on_round))
            if settings.gain and not summary["stopped"]:
                same = federation.plan.settings.model_dump(exclude=_NOT_WHEN_ALONE | _PRESET)
                alone = simulate(table, resolve(same | {"algorithm": "alone"}), out / "alone", True, on_round)
                for name, gain in gains(summary, alone).items():
                    summary["sites"].setdefault(name, {})["gain"] = gain
            folder.finish(summary)
    return folder.summary()


def _as_detect_reads(test: Holding, table: Table) -> Holding:
    """With the windows that `detect` makes of these rows: each follows the last of its host in its file."""
    if test.previous is None:
        return test
    keys = [key[test.rows] for key in (table.order.hosts, table.source) if key is not None]
    order = np.lexsort(keys)
    rows = test.rows[order]
    goes_on = np.all([key[order][1:] == key[order][:-1] for key in keys], axis=0)
    previous = np.arange(len(test.previous))
    previous[rows[1:][goes_on]] = rows[:-1][goes_on]
    return replace(test, previous=previous)


def _training_rows(federation: Federation) -> dict[str, int]:
    classes = federation.classes
    return replace(classes, index=classes.index[federation.partition.training]).counts()


def _summary(
    federation: Federation, facts: dict[str, Any], shared: Finished | None, summary: dict[str, Any]
) -> dict[str, Any]:
    """The rounds' summary, with what only a simulation can know."""
    summary["sites"] = {name: site | summary["sites"][name] for name, site in facts["sites"].items()}
    summary["data"] = facts["data"]
    summary["warnings"] = summary["data"].pop("warnings") + summary["warnings"]
    if federation.plan.settings.start_from:
        summary |= against_earlier(federation, shared, summary)
    summary |= with_warnings(summary)
    duplicates = summary["duplicates"] = (
        _duplicates(federation, shared, summary["test"]) if shared and len(federation.test) else None
    )
    if duplicates and duplicates["share"] >= 0.01:
        rest = (
            f" On the rest, weighted F1 is {each['weighted_f1']:.3f}." if (each := duplicates["rest"]) else ""
        )
        summary["warnings"].append(
            f"{duplicates['share']:.1%} of the test rows also occur in training.{rest}"
        )
    return summary


def _duplicates(federation: Federation, shared: Finished, scores: Scores) -> dict[str, Any]:
    seen = seen_in_training(federation.table.cells, federation.partition, shared.card.encoder.columns)
    if not seen.any():
        return {"share": 0.0, "rest": scores}
    test, threads = federation.test_examples, federation.plan.settings.threads
    rest = tally(shared.card, shared.model, (test, np.flatnonzero(~seen)), threads)
    return {"share": float(seen.mean()), "rest": full_scores(rest, shared.card)}
