from dataclasses import replace

import pytest
from console.mocks import MARKUP, Federation, ask, hospitals
from prometheus_client.parser import text_string_to_metric_families

from fedsentry.console.metrics import serving_detection, serving_run
from fedsentry.errors import FedsentryError
from fedsentry.runs.counts import DetectionCounts


def scrape(port):
    families = text_string_to_metric_families(ask(port, "/metrics").body.decode())
    return {
        (each.name.removeprefix("fedsentry_"), *each.labels.values()): each.value
        for family in families
        for each in family.samples
    }


def test_a_runs_metrics_follow_its_folder(tmp_path):
    with serving_run(tmp_path / "run", 0) as port:
        assert scrape(port)["round",] == 0
        run = Federation(tmp_path / "run", hospitals(MARKUP, *"bcdef"))
        with run.folder.locked():
            run.play({MARKUP: {"flagged": True, "status": "rejected"}})
            run.play({"b": {"status": "absent"}}, privacy={"epsilon": 1.5})
            run.phase("training", [MARKUP, *"bcde"])
            found = scrape(port)
        expected = {
            ("running",): 1,
            ("round",): 2,
            ("phase", "training"): 1,
            ("sites", "connected"): 4,
            ("sites", "late"): 1,
            ("sites", "gone"): 1,
            ("site_up", "f"): 0,
            ("site_n0", MARKUP): 0.5,
            ("site_rejected_total", MARKUP): 1,
            ("site_cpu_seconds_total", "c"): 1.0,
            ("site_received_bytes_total", "b"): 4e6,
            ("model_bytes_total", "down"): 14,
            ("privacy_epsilon",): 1.5,
            ("test_score", "accuracy"): run.total["accuracy"],
        }
        assert {key: found[key] for key in expected} == expected
        assert scrape(port)["running",] == 0


def test_a_detectors_metrics_are_read_at_each_scrape_and_only_locally():
    counts = DetectionCounts(
        rows=10,
        flagged={'a"\nb': 4},
        alerts=3,
        blank_rows=5,
        bad_lines=1,
        left_out_lines={"totals": 6},
        skipped_packets={"short": 2, "odd": 7},
        dropped_packets=8,
        unread_files=11,
        one_sided_inputs=12,
        suspect_columns=[("duration", "large"), ("duration", "large")],
        last_row_time=1.7e9,
    )
    with serving_detection(lambda: counts, 0) as port:
        assert scrape(port) == {
            ("detect_rows_total",): 10,
            ("detect_flagged_rows_total", 'a"\nb'): 4,
            ("detect_alerts_total",): 3,
            ("detect_last_row_timestamp_seconds",): 1.7e9,
            ("detect_blank_rows_total",): 5,
            ("detect_bad_lines_total",): 1,
            ("detect_left_out_lines_total", "totals"): 6,
            ("detect_skipped_packets_total",): 9,
            ("detect_skipped_packets_by_cause_total", "short"): 2,
            ("detect_skipped_packets_by_cause_total", "odd"): 7,
            ("detect_dropped_packets_total",): 8,
            ("detect_unread_files",): 11,
            ("detect_one_sided_inputs",): 12,
            ("detect_suspect_column", "duration", "large"): 1,
        }
        counts = replace(counts, rows=11)
        assert scrape(port)["detect_rows_total",] == 11
        assert ask(port, "/metrics", Host="elsewhere.example").status == 403
        with pytest.raises(FedsentryError, match="Choose another port"), serving_detection(dict, port):
            pass
