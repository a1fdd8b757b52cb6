"""A run's summary and a table's description, for people to read."""

from typing import Any

from fedsentry.cli.terminal import say, show_table
from fedsentry.errors import listing
from fedsentry.report.blocks import percent, threshold_text

_MOST_SITES = 25


def show_description(found: dict[str, Any]) -> None:
    say(f"{found['rows']:,} rows from {listing(found['sources'], 4)}. Labels from {found['label']}.")
    repeated = (
        f"; {found['duplicate_share']:.1%} of them also occur in training" if found["duplicate_share"] else ""
    )
    say(f"Split by {found['split_by']}. The server keeps {found['test_rows']:,} test rows{repeated}.")
    say()
    classes = [
        (name, "benign" if name in found["benign"] else "", rows) for name, rows in found["classes"].items()
    ]
    show_table(f"{len(classes)} classes", ("class", "", "rows"), classes, 2)
    show_table(f"{len(found['used'])} columns used", ("column", "read as"), found["used"].items(), 2)
    show_table(f"{len(found['left_out'])} columns left out", ("column", "why"), found["left_out"].items(), 2)
    _show_warnings(found["warnings"])


def show_summary(summary: dict[str, Any]) -> None:
    # They come again at the end, since the tables may push these off the screen.
    _show_warnings(summary.get("grave_warnings", []))
    test, sites = summary["test"], summary["sites"]
    if test:
        rows = [
            (name, *(each[score] for score in ("rows", "precision", "recall", "f1")))
            for name, each in test["per_class"].items()
        ]
        header = ("class", "rows", "precision", "recall (likeliest class)", "F1")
        show_table("Classes, on the test rows", header, rows)
    _show_sites(sites)
    _show_gains({name: site["gain"] for name, site in sites.items() if "gain" in site})
    if test:
        names = {
            "accuracy": "accuracy",
            "weighted_f1": "weighted F1",
            "macro_f1": "macro F1",
            "false_alarm_rate": "benign misnamed",
            "loss": "loss",
        }
        title = (
            f"{summary['algorithm']}, {len(sites)} sites, {summary['rounds']} rounds in "
            f"{summary['seconds']:.1f} s"
        )
        show_table(
            title, ("test rows", *names.values()), [(test["rows"], *(test[score] for score in names))], 0
        )
    if "earlier" in summary:
        _show_earlier(summary["earlier"]["per_class"])
    if summary["alerting"]:
        _show_alerting(summary["alerting"])
    if summary["importance"]:
        shares = [f"{name} ({share:.0%})" for name, share in summary["importance"].items()]
        say(f"The columns that matter most: {', '.join(shares[:5])}.")
    if privacy := summary["privacy"]:
        say(f"Privacy: ε = {privacy['epsilon']:.3g} at δ = {privacy['delta']:g}, for {privacy['unit']}.")
    if summary["stopped"]:
        say("The run was stopped early. It goes on with --resume.")
    _show_warnings(summary["warnings"])


def _show_alerting(alerting: dict[str, Any]) -> None:
    test = alerting["test"] or {}
    rows = [
        (name, each["rows"], each["caught"], each["missed"], percent(each["recall"]))
        for name, each in test.get("per_class", {}).items()
    ]
    if rows:
        header = ("attack", "test rows", "caught", "missed", "share caught")
        show_table("Attacks caught and missed, at the alert threshold", header, rows)
    line = f"Alerts start at a score of {threshold_text(alerting['threshold'])}"
    if alerting["budget"] is None:
        line += ", since no validation counts could set it. `fedsentry calibrate` does."
    else:
        line += f", for a budget of {100 * alerting['budget']:g}% false alarms."
    if test and test["recall"] is not None and test["false_alarm_rate"] is not None:
        line += (
            f" On the test rows that catches {percent(test['recall'])} of attacks, with "
            f"{percent(test['false_alarm_rate'])} false alarms."
        )
    say(line)


def _show_earlier(changes: dict[str, dict[str, int]]) -> None:
    titles = {
        "alerted_earlier": "alerted before",
        "alerted": "alerts now",
        "named_earlier": "named rightly before",
        "named": "named rightly now",
    }
    rows = [
        (name, each["rows"], *(percent(each[count] / each["rows"]) for count in titles))
        for name, each in changes.items()
    ]
    if rows:
        title = "The earlier model and this one, each at its own threshold"
        show_table(title, ("class", "test rows", *titles.values()), rows)


def _show_sites(sites: dict[str, dict[str, Any]]) -> None:
    def f1(site: dict[str, Any], part: str) -> float | None:
        return site[part]["weighted_f1"] if site.get(part) else None

    shown, title = list(sites), "Sites, on their own test rows"
    if len(shown) > _MOST_SITES:
        shown = sorted(shown, key=lambda name: -(sites[name]["n0"] or 0))[:_MOST_SITES]
        title = f"The {_MOST_SITES} most flagged of {len(sites):,} sites"
    rows = [
        (
            name,
            site["rows"],
            f1(site, "test"),
            f1(site, "own"),
            site["n0"],
            site["kurtosis"],
            site["rounds"]["flagged"],
            site["rounds"]["rejected"],
        )
        for name, site in ((name, sites[name]) for name in shown)
    ]
    show_table(title, ("site", "rows", "shared F1", "own F1", "n0", "kurtosis", "flagged", "rejected"), rows)


def _show_gains(gains: dict[str, dict[str, Any]]) -> None:
    rows = []
    for name, gain in gains.items():
        best = max(gain["per_class"], key=lambda label: gain["per_class"][label]["gain"])
        overall, most = gain["weighted_f1"], gain["per_class"][best]
        rows.append(
            (
                name,
                best,
                f"{most['alone']:.2f} to {most['shared']:.2f}",
                overall["alone"],
                overall["shared"],
                f"{overall['gain']:+.3f}",
            )
        )
    if rows:
        header = ("site", "class that gains most", "its F1", "F1 alone", "F1 joined", "gain")
        show_table("What each site gains by joining, on the same test rows", header, rows, 2)


def _show_warnings(warnings: list[str]) -> None:
    for warning in warnings:
        say(f"Warning: {warning}")
