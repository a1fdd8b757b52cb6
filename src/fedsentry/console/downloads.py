"""The console's tables as CSV. Polars is slow to import, so that waits for the first download."""

from collections.abc import Sequence
from typing import Any

from fedsentry.console.alerts import Alert
from fedsentry.report import gkernel
from fedsentry.report.history import latest
from fedsentry.report.run import Run


def alerts_csv(alerts: Sequence[Alert]) -> bytes:
    header = ("time_utc", "class", *Alert._fields[2:])
    return _csv(header, [(*each[:-2], "; ".join(each.reasons), each.file) for each in alerts])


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
