"""What a running detector tells its monitor."""

from dataclasses import dataclass


@dataclass(frozen=True)
class DetectionCounts:
    """All since the detector started, but for `suspect_columns`, which is its present judgement."""

    rows: int
    flagged: dict[str, int]  # by class
    alerts: int
    blank_rows: int
    bad_lines: int
    left_out_lines: dict[str, int]  # by cause
    skipped_packets: dict[str, int]  # by cause
    dropped_packets: int
    unread_files: int
    one_sided_inputs: int
    suspect_columns: list[tuple[str, str]]  # each with its problem
    last_row_time: float | None
