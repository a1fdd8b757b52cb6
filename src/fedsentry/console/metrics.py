"""Prometheus endpoints on loopback, for a run and for a detector."""

import threading
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import get_args

import numpy as np
from prometheus_client import generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric

from fedsentry.console.loopback import ADDRESS, cannot_listen, is_local
from fedsentry.console.presence import Presence, presence
from fedsentry.errors import FedsentryError
from fedsentry.report.history import HistoryReader, known, latest
from fedsentry.report.run import Run, read_run
from fedsentry.runs.counts import DetectionCounts

_SCORES = ("accuracy", "weighted_f1", "macro_f1", "false_alarm_rate")


def serving_run(folder: Path, port: int) -> AbstractContextManager[int]:
    """Serve the run in `folder`, which need not exist yet. Gives the port, which 0 leaves to the system."""
    reader = HistoryReader(folder)
    return _serving(lambda: _of_run(read_run(folder, reader=reader)), port)


def serving_detection(read: Callable[[], DetectionCounts], port: int) -> AbstractContextManager[int]:
    """Serve the counts that `read` gives at each scrape. It is called from another thread."""
    return _serving(lambda: _of_detection(read()), port)


def _of_detection(counts: DetectionCounts) -> Iterator[Metric]:
    yield _family("detect_rows_total", "Rows scored.", counts.rows)
    yield _family("detect_flagged_rows_total", "Rows over the alert threshold.", counts.flagged, "class")
    yield _family("detect_alerts_total", "Alerts written.", counts.alerts)
    yield _family("detect_last_row_timestamp_seconds", "When a row last came.", counts.last_row_time or 0)
    yield _family("detect_blank_rows_total", "Rows with none of the model's columns.", counts.blank_rows)
    yield _family("detect_bad_lines_total", "Lines of input that could not be read.", counts.bad_lines)
    yield _family(
        "detect_left_out_lines_total", "Sound lines that are no rows.", counts.left_out_lines, "cause"
    )
    skipped = counts.skipped_packets
    yield _family("detect_skipped_packets_total", "Packets that are in no flow.", sum(skipped.values()))
    yield _family("detect_skipped_packets_by_cause_total", "The same, by cause.", skipped, "cause")
    yield _family("detect_dropped_packets_total", "Packets that the capture lost.", counts.dropped_packets)
    yield _family("detect_unread_files", "Files passed over, damaged or without rows.", counts.unread_files)
    yield _family("detect_one_sided_inputs", "Inputs that show one direction only.", counts.one_sided_inputs)
    suspect = GaugeMetricFamily(
        "fedsentry_detect_suspect_column",
        "1 for a column that is empty, or far from the training data.",
        labels=["column", "problem"],
    )
    for labels in dict.fromkeys(counts.suspect_columns):
        suspect.add_metric(labels, 1)
    yield suspect


def _of_run(run: Run) -> Iterator[Metric]:
    history, status, states = run.history, run.status, list(presence(run).values())
    last = history.rounds[-1] if history.rounds else None
    yield _family("running", "1 while a process is training in the run's folder.", status.live)
    yield _family("round", "The last finished round.", last.round if last else 0)
    yield _family("rounds_planned", "The rounds to run.", status.settings.get("rounds"))
    yield _family("round_seconds", "How long the last round took.", last.seconds if last else None)
    yield _family("round_timestamp_seconds", "When the last round ended.", last.time if last else None)
    yield _family(
        "phase", "1 for the current phase.", {status.phase.phase: 1} if status.phase else {}, "phase"
    )
    yield _family(
        "sites", "Sites by presence.", {each: states.count(each) for each in get_args(Presence)}, "state"
    )
    scores = {name: getattr(run.test, name, None) for name in _SCORES}
    yield _family("test_score", "The last round's scores on test rows.", scores, "score")
    yield _family(
        "privacy_epsilon", "The epsilon spent so far.", run.privacy.epsilon if run.privacy else None
    )
    sent = {way: sum(getattr(each, f"bytes_{way}") for each in history.rounds) for way in ("up", "down")}
    yield _family("model_bytes_total", "Bytes of updates (up) and of models (down).", sent, "direction")

    def by_site(name: str, meaning: str, values: Iterable[float | None]) -> Metric:
        return _family(f"site_{name}", meaning, dict(zip(history.sites, values, strict=True)), "site")

    yield by_site(
        "up", "1 unless the site is gone or yet to come.", (each in ("connected", "late") for each in states)
    )
    yield by_site("n0", "The share of rounds in which the site was flagged.", map(run.n0.get, history.sites))
    yield by_site("flagged", "1 if the site was flagged when last judged.", map(latest, history["flagged"]))
    yield by_site("rejected_total", "Updates rejected.", history.had("rejected").sum(axis=1))
    yield by_site("memory_bytes", "Memory in the site's last round.", map(latest, history["memory_bytes"]))
    for field, name in (
        ("cpu_seconds",) * 2,
        ("bytes_sent", "sent_bytes"),
        ("bytes_received", "received_bytes"),
    ):
        totals = (float(np.sum(each)) if len(each) else None for each in map(known, history[field]))
        yield by_site(f"{name}_total", "Summed over the site's rounds.", totals)


def _family(
    name: str, meaning: str, values: Mapping[str, float | None] | float | None, label: str = ""
) -> Metric:
    """What is not known has no sample."""
    kind = CounterMetricFamily if name.endswith("_total") else GaugeMetricFamily
    family = kind(f"fedsentry_{name}", meaning, labels=[label] if label else [])
    for key, value in (values if isinstance(values, Mapping) else {"": values}).items():
        if value is not None:
            family.add_metric([key] if label else [], float(value))
    return family


@contextmanager
def _serving(collect: Callable[[], Iterable[Metric]], port: int) -> Iterator[int]:
    one_scrape = threading.Lock()

    class Source:
        def collect(self) -> Iterable[Metric]:
            return collect()

    # prometheus_client's own server would answer under any Host.
    class Handler(BaseHTTPRequestHandler):
        timeout = 10

        def do_GET(self) -> None:
            if not is_local(self.headers.get("Host", "")):
                return self.send_error(403, f"Ask for {ADDRESS} or localhost")
            if self.path.partition("?")[0] != "/metrics":
                return self.send_error(404, "Ask for /metrics")
            try:
                with one_scrape:
                    body = generate_latest(Source())
            except (FedsentryError, OSError) as error:
                return self.send_error(500, explain=str(error))
            self.send_response(200)
            self.send_header("Content-Type", "text/plain; version=0.0.4; charset=utf-8")
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            self.wfile.write(body)
            return None

        def log_message(self, format: str, *arguments: object) -> None:
            """Scrapes are no news."""

    try:
        server = ThreadingHTTPServer((ADDRESS, port), Handler)
    except (OSError, OverflowError) as error:
        raise cannot_listen(port, error) from None
    with server:
        threading.Thread(target=server.serve_forever, args=(0.1,), daemon=True).start()
        try:
            yield server.server_port
        finally:
            server.shutdown()
