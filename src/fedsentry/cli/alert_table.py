"""Alerts, for people to read."""

from typing import Any

from fedsentry.cli.terminal import show_table


def show_alerts(title: str, alerts: list[dict[str, Any]]) -> None:
    """A line for each EVE alert."""
    rows = []
    for alert in alerts:
        about = {name: values[0] for name, values in alert["alert"]["metadata"].items()}
        source = _end(alert["src_ip"], about.get("source_count"), "sources")
        target = _end(alert["dest_ip"], about.get("target_count"), "hosts")
        why = f"{about['count']} more rows" if "since" in about else about["reasons"]
        if about.get("port_count", "1") != "1":
            why += f", on {about['port_count']} ports"
        score = about.get("highest_score", about["score"])
        rows.append((alert["timestamp"][11:19], about["class"], source, target, why, score))
    show_table(title, ("time", "class", "source", "target", "strongest reason", "score"), rows, 5)


def _end(address: str, count: str | None, plural: str) -> str:
    return address if count in (None, "1") else f"{count} {plural}"
