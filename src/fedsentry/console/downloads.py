"""The console's tables as CSV. Polars is slow to import, so that waits for the first download."""

from collections.abc import Sequence
from typing import Any

from fedsentry.console.alerts import Alert
from fedsentry.report import gkernel
from fedsentry.report.history import latest
from fedsentry.report.run import Run


def alerts_csv(alerts: Sequence[Alert]) -> bytes:
    header = ["time_utc", "class", "score", "rows", "source", "destination", "protocol", "reasons", "file"]
    header += ["since_utc", "sources", "source_count", "targets", "target_count", "ports", "port_count"]
    rows = [
        (
            *(each.time, each.label, each.score, each.rows, each.source, each.destination, each.protocol),
            *("; ".join(each.reasons), each.file, each.since, *each.sources, *each.targets, *each.ports),
        )
        for each in alerts
    ]
    return _csv(header, rows)


def sites_csv(run: Run) -> bytes:
    rows = []
    for name, facts in run.sites.items():
        site = run.history.only([name])
        numbers = (
            run.n0.get(name),
            latest(site["kurtosis"]),
            facts.rows and round(facts.rows),
            latest(site["f1"]),
        )
        rows.append((name, gkernel.verdict(run, site).text, *numbers, gkernel.why(run, site)))
    return _csv(("site", "verdict", "n0", "kurtosis", "rows", "test_weighted_f1", "why"), rows)


def _csv(header: Sequence[str], rows: Sequence[tuple[Any, ...]]) -> bytes:
    import polars as pl

    from fedsentry.runs.spreadsheet import to_csv

    return to_csv(pl.DataFrame(rows, schema=header, orient="row", infer_schema_length=None))
