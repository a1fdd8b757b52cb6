"""Alerts, for people to read."""

from typing import Any

from fedsentry.cli.terminal import show_table


def show_alerts(title: str, alerts: list[dict[str, Any]]) -> None:
    rows = []
    for alert in alerts:
        about = {name: values[0] for name, values in alert["alert"]["metadata"].items()}
        source = alert["src_ip"] if about["grouped_by"] == "source" else f"many, to {alert['dest_ip']}"
        why = f"{about['count']} more like the first" if "since" in about else about["reasons"]
        rows.append((alert["timestamp"][11:19], about["class"], source, why, about["score"]))
    show_table(title, ("time", "class", "source", "strongest reason", "score"), rows, 4)
