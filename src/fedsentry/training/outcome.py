"""A finished run's events and model, boiled down to its summary."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from typing import Any

from fedsentry.algorithms.gkernel import LEAST_SITES
from fedsentry.errors import listing
from fedsentry.runs.folder import Event
from fedsentry.runs.model_file import Card
from fedsentry.training.continuing import not_in_new_data
from fedsentry.training.coverage import cannot_alert, untested
from fedsentry.training.finishing import Finished
from fedsentry.training.metrics import Scores, Tally, all_full_scores
from fedsentry.training.misses import missed_attacks, over_budget
from fedsentry.training.protocol import Plan

# A site that is flagged in more than this share of its rounds is named in the warnings.
SUSPECT = 0.5
_PARTS = ("test", "validation", "own")
_SUMMED = ("seconds", "bytes_up", "bytes_saved", "bytes_down")


def outcome(events: Iterable[Event], card: Card) -> dict[str, Any]:
    totals: Counter[str] = Counter()
    counts: defaultdict[str, Counter[str]] = defaultdict(Counter)
    latest: defaultdict[str, dict[str, Any]] = defaultdict(dict)
    for event in events:
        totals.update(
            {name: event[name] for name in _SUMMED},
            idle=int(not event["updates"]),
        )
        judged = sum(site.get("flagged") is not None for site in event["sites"].values()) >= LEAST_SITES
        for name, site in event["sites"].items():
            counts[name][site["status"]] += 1
            if judged and site.get("flagged") is not None:
                counts[name].update(judged=1, flagged=int(site["flagged"]))
            latest[name] |= site
    sites = {name: _site(counts[name], latest[name]) for name in counts}
    places = [(name, part) for name in sites for part in (*_PARTS, "common_test") if part in latest[name]]
    tallies = [Tally.from_brief(latest[name][part], len(card.classes)) for name, part in places]
    for (name, part), scores in zip(places, all_full_scores(tallies, card), strict=True):
        sites[name][part] = scores
    return {
        "rounds": event["round"],
        **{name: totals[name] for name in _SUMMED},
        "classes": list(card.classes),
        "benign": list(card.benign),
        "test": event["test"],
        "validation": event["validation"],
        "privacy": event.get("privacy"),
        "sites": sites,
        "warnings": _warnings(sites, totals["idle"], event["round"]),
    }


def findings(shared: Finished | None, plan: Plan, summary: dict[str, Any]) -> dict[str, Any]:
    """What the finished model adds to the rounds' `summary`. A run of sites alone has no such model."""
    grave = cannot_alert(plan.card.classes, plan.card.benign)
    if shared is None:
        return {"alerting": None, "importance": None, **with_warnings(summary, grave)}
    grave += missed_attacks(shared.card, shared.evidence)
    further = [
        *untested(_without_test_rows(shared, plan, summary["test"]), shared.server_tests),
        *over_budget(shared.card, shared.evidence, plan.settings.false_alarms),
    ]
    if shared.silent:
        further.append(
            f"The alert threshold leaves out sites that did not answer at the end: {listing(shared.silent)}."
        )
    return {
        "alerting": shared.alerting,
        "importance": shared.importance,
        **with_warnings(summary, grave, further),
    }


def with_warnings(
    summary: dict[str, Any], grave: Sequence[str] = (), further: Sequence[str] = ()
) -> dict[str, list[str]]:
    """The summary's warnings with more. Grave ones speak against deploying the model, and come first."""
    first = [*grave, *summary.get("grave_warnings", ())]
    return {
        "warnings": list(dict.fromkeys([*first, *summary["warnings"], *further])),
        "grave_warnings": first,
    }


def _without_test_rows(shared: Finished, plan: Plan, test: Scores | None) -> list[str]:
    if shared.evidence.test is not None:
        rows = shared.evidence.test.sum(axis=1).tolist()
    elif test:
        rows = [each["rows"] for each in test["per_class"].values()]
    elif plan.settings.epsilon:  # private sites have test rows, and keep their scores
        return []
    else:
        rows = [0] * len(plan.card.classes)
    # An earlier model's classes that the new data lacks have a warning of their own.
    absent = not_in_new_data(plan)
    return [
        name for name, count in zip(plan.card.classes, rows, strict=True) if not count and name not in absent
    ]


def _site(counts: Counter[str], latest: dict[str, Any]) -> dict[str, Any]:
    return {
        "n0": counts["flagged"] / counts["judged"] if counts["judged"] else None,
        "kurtosis": latest.get("kurtosis"),
        "g_zero_share": latest.get("g_zero_share"),
        "rounds": {
            status: counts[status] for status in ("accepted", "rejected", "late", "absent", "flagged")
        },
        "last_rejection": latest.get("rejected"),
        **dict.fromkeys(_PARTS),
    }


def _warnings(sites: dict[str, dict[str, Any]], idle: int, rounds: int) -> list[str]:
    def naming(names: Sequence[str], what: str) -> list[str]:
        return [f"{what}: {listing(names)}."] if names else []

    def often(status: str, share: float) -> list[str]:
        return [name for name, site in sites.items() if site["rounds"][status] > share * rounds]

    suspects = [name for name, site in sites.items() if (site["n0"] or 0) > SUSPECT]
    return [
        *naming(
            suspects, "The G-Kernel flagged these sites in most rounds; each is faulty or has unusual traffic"
        ),
        *naming(often("rejected", 0.25), "Updates were often rejected from"),
        *naming(often("absent", 0.25), "These sites often did not answer"),
        *(
            [f"In {idle} of {rounds} rounds no update reached the model. If it diverged, lower lr."]
            if idle
            else []
        ),
    ]
