"""What all members of a federation may see of a run.

The run is cut down before any page is made of it, so no figure can show what is withheld.
"""

import re
from collections.abc import Collection
from dataclasses import replace

import numpy as np
from msgspec import structs

from fedsentry.report.records import Alerting, Catch, ClassScores, Data, Round, Scores, Summary
from fedsentry.report.run import Run

# A member can take its own figures, and those of the sites that share, from a sum over sites. With three
# others in the sum, what is left is still no single site's.
CROWD = 3
# Paths may name a site, and `fault` says which sites are spoilt.
_PRIVATE_SETTINGS = ("data", "test", "rules", "start_from", "fault")


def for_members(run: Run) -> tuple[Run, list[str]]:
    """The run without the sites that do not share their scores, and notes on what is left out."""
    hidden = [name for name, site in run.sites.items() if site.shares_scores is not True]
    sharing = [name for name in run.sites if name not in hidden]
    settings = {key: value for key, value in run.status.settings.items() if key not in _PRIVATE_SETTINGS}
    status = replace(run.status, settings=settings, last_round=None, phase=None, summary=None)
    if not hidden:
        return replace(run, status=status), []

    tested = [test for name in hidden if (test := run.sites[name].test)]
    classes = [
        name
        for name in run.card.classes
        if run.server_tests
        or sum(bool(each.per_class.get(name, ClassScores()).rows) for each in tested) >= CROWD
    ]
    safe = run.server_tests | ((~np.isnan(run.history.only(hidden)["f1"])).sum(axis=0) >= CROWD)
    rounds = [
        Round(
            each.round,
            seconds=each.seconds,
            privacy=each.privacy,
            test=_rates(each.test, classes) if ok else None,
        )
        for each, ok in zip(run.history.rounds, safe, strict=True)
    ]
    test = _rates(run.test, classes) if safe[-1:].any() else None
    # Other warnings speak of all the sites' rows, or of what no site has.
    warnings = [
        text
        for text in run.warnings
        if _names_any(text, sharing) and not _names_any(text, hidden) and not re.search(r"\d+ more", text)
    ]
    notes = [
        f"This is the report for all members. Sites that do not share their scores are left out "
        f"({len(hidden)} of {len(run.sites)}), and so is every count that includes their rows."
    ]
    if run.test and not test:
        notes.append("The overall scores are withheld too, since those sites' own would follow from them.")
    if withheld := len(run.warnings) - len(warnings):
        notes.append(f"Warnings that only the operator's report shows: {withheld}.")
    summary = Summary(
        importance=run.summary.importance,
        privacy=run.summary.privacy,
        alerting=_alerting(run.summary.alerting, classes) if test else None,
    )
    shown = Run(
        name=run.name,
        status=status,
        history=replace(run.history.only(sharing), rounds=rounds),
        card=run.card,
        data=Data(test_rows=int(run.server_tests)),
        summary=summary,
        sites={name: run.sites[name] for name in sharing},
        test=test,
        warnings=warnings,
        n0={name: n0 for name, n0 in run.n0.items() if name in sharing},
    )
    return shown, notes


def _rates(scores: Scores | None, classes: Collection[str]) -> Scores | None:
    """The scores of `classes`, with shares in place of counts."""
    if scores is None:
        return None
    confusion = [
        [round(count / sum(row), 3) if name in classes and count else 0.0 for count in row]
        for name, row in zip(scores.per_class, scores.confusion, strict=False)
    ]
    per_class = {
        name: structs.replace(each, rows=None) if name in classes and each.rows else ClassScores()
        for name, each in scores.per_class.items()
    }
    return structs.replace(scores, rows=None, per_class=per_class, confusion=confusion)


def _alerting(alerting: Alerting | None, classes: Collection[str]) -> Alerting | None:
    """What is caught of `classes`, with shares in place of counts."""
    if alerting is None or alerting.test is None:
        return alerting
    per_class = {
        name: Catch(recall=round(each.recall, 3))
        for name, each in alerting.test.per_class.items()
        if name in classes and each.recall is not None
    }
    return structs.replace(alerting, test=structs.replace(alerting.test, per_class=per_class))


def _names_any(text: str, sites: Collection[str]) -> bool:
    return any(re.search(rf"(?<!\w){re.escape(name)}(?!\w)", text) for name in sites)
