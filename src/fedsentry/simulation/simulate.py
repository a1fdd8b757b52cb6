"""A whole simulated run, from a table to a finished run folder."""

from pathlib import Path
from typing import Any

import numpy as np

from fedsentry.algorithms.parts import Vector
from fedsentry.engines.threads import ThreadedSites
from fedsentry.errors import FedsentryError, listing
from fedsentry.runs.folder import RunFolder
from fedsentry.runs.model_file import Card
from fedsentry.settings import Settings
from fedsentry.simulation.alone import Alone, gains
from fedsentry.simulation.audit import seen_in_training
from fedsentry.simulation.federation import Federation
from fedsentry.traffic.labels import Labels, classes_for
from fedsentry.traffic.table import Table
from fedsentry.training.coordinator import Coordinator
from fedsentry.training.examples import Examples
from fedsentry.training.holding import tally
from fedsentry.training.kernel import kernel_for
from fedsentry.training.loop import OnRound, Rounds, run_rounds
from fedsentry.training.metrics import full_scores
from fedsentry.training.outcome import outcome
from fedsentry.training.protocol import Plan
from fedsentry.training.recipes import resolve

# What a run that trains each site alone takes over from the run that it is compared with.
_SAME_WHEN_ALONE = {
    *(
        "data",
        "test",
        "label",
        "benign",
        "drop",
        "keep",
        "task",
        "unlabelled",
        "sites",
        "split",
        "site_split",
    ),
    *(
        "test_share",
        "site_rows",
        "recipe",
        "model",
        "hidden",
        "window",
        "encoding",
        "bins",
        "rounds",
        "epochs",
    ),
    *("batch", "class_weight_power", "prior_shift", "seed", "threads"),
}


def simulate(
    table: Table, settings: Settings, out: Path, resume: bool, on_round: OnRound | None = None
) -> dict[str, Any]:
    """Returns the summary. Bad data or settings are refused before anything is written."""
    folder = RunFolder(out)
    federation = Federation.of(table, _classes(table, settings), settings, out)
    kernel_for(settings.model, federation.plan.card.shape)
    with folder.locked():
        if not (resume and folder.started):
            folder.check_unused()
            plan = federation.plan
            agreed = {"card": plan.card.model_dump(), "class_shares": plan.class_shares}
            facts = {
                "fingerprint": table.fingerprint(),
                "data": federation.description(),
                "sites": federation.site_facts(),
            }
            folder.start(plan.settings, facts | agreed)
        elif folder.facts()["fingerprint"] != table.fingerprint():
            raise FedsentryError(
                f"The data is not what the run in {out} began with. Restore it, or choose another --out."
            )
        if not folder.finished:
            summary = _run(federation, folder, on_round)
            if settings.gain:
                alone = resolve(
                    federation.plan.settings.model_dump(include=_SAME_WHEN_ALONE) | {"algorithm": "alone"}
                )
                for name, gain in gains(
                    summary, simulate(table, alone, out / "alone", True, on_round)
                ).items():
                    summary["sites"].setdefault(name, {})["gain"] = gain
            folder.finish(summary)
    return folder.summary()


def _classes(table: Table, settings: Settings) -> Labels:
    if len(table.labels.names) < 2 and not table.label_origin.startswith("column"):
        raise FedsentryError(
            f"No label column was recognised among {listing(reversed(table.titles.values()))}, and the file "
            f"names give only one class, {table.labels.names[0]}. Name the column with --label, or add other classes' files."
        )
    classes = classes_for(table.labels, settings.task, settings.benign)
    present = np.flatnonzero(np.bincount(classes.index[~table.is_test]))
    if len(present) < 2:
        raise FedsentryError(
            f"Every training row is of one class, {classes.names[present[0]]}. Add rows of another, or check --label."
        )
    return classes


def _run(federation: Federation, folder: RunFolder, on_round: OnRound | None) -> dict[str, Any]:
    facts, settings = folder.facts(), federation.plan.settings
    plan = Plan(settings, Card.model_validate(facts["card"]), tuple(facts["class_shares"]))
    sites, test = ThreadedSites(federation.sites, settings.threads), federation.test.examples(plan.card)
    sites.prepare(plan)
    rounds: Rounds
    if settings.algorithm == "alone":
        rounds = Alone(plan, federation.sites, test)
    else:
        rounds = Coordinator(plan, sites, {site.name: site.rows for site in federation.sites}, test)
    state = run_rounds(rounds, plan, folder, on_round)

    summary: dict[str, Any] = {"algorithm": settings.algorithm, **outcome(folder.rounds(), plan.card)}
    summary["sites"] = {name: site | summary["sites"][name] for name, site in facts["sites"].items()}
    summary["data"] = facts["data"]
    summary["warnings"] = summary["data"].pop("warnings") + summary["warnings"]
    summary["duplicates"] = (
        _duplicates(federation, plan, state["model"], test) if "model" in state and len(test) else None
    )
    if (duplicates := summary["duplicates"]) and duplicates["share"] >= 0.01:
        rest = (
            f" On the rest, weighted F1 is {duplicates['rest']['weighted_f1']:.3f}."
            if duplicates["rest"]
            else ""
        )
        summary["warnings"].append(
            f"{duplicates['share']:.1%} of the test rows also occur in training.{rest}"
        )
    return summary


def _duplicates(federation: Federation, plan: Plan, model: Vector, test: Examples) -> dict[str, Any]:
    seen = seen_in_training(federation.table.cells, federation.partition, plan.card.encoder.columns)
    rest = tally(plan.card, model, test, np.flatnonzero(~seen), plan.settings.threads)
    return {"share": float(seen.mean()), "rest": full_scores(rest, plan.card)}
