"""Alerts in the shape of Suricata's EVE, so that a SIEM's parser takes them as they are."""

import zlib
from collections.abc import Iterator, Sequence
from datetime import UTC, datetime
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fedsentry.detection.endpoints import endpoints_of
from fedsentry.detection.scoring import Scored
from fedsentry.flows import with_community_id
from fedsentry.traffic.cells import Rows
from fedsentry.traffic.names import key_of
from fedsentry.traffic.part import keyed

Alert = dict[str, Any]
REASONS = 3
_SURE = 0.99
# The upper tenth of the signature ids that are set aside for local rules.
_FIRST_ID, _IDS = 1_900_000, 100_000
_FIELDS = ("src_ip", "src_port", "dest_ip", "dest_port", "proto", "community_id")


def alerts_for(
    chunk: Scored, rows: Rows, times: NDArray[np.float64], grouped_by: Sequence[str]
) -> Iterator[Alert]:
    if not len(rows):
        return
    frame, (starts, parts) = chunk.frame[rows], chunk.attributions(rows)
    keys = chunk.card.encoder.columns
    titles = {key_of(title): title for title in frame.columns}
    ends = with_community_id(endpoints_of(keyed(frame)))
    for n, (name, end, cells) in enumerate(
        zip(chunk.attacks(rows), ends.rows(), frame.rows(named=True), strict=True)
    ):
        score, strongest = float(chunk.scores[rows[n]]), np.argsort(-parts[n], kind="stable")[:REASONS]
        columns = [titles.get(key, key) for key in (keys[place] for place in strongest)]
        fields = {field: value for field, value in zip(_FIELDS, end, strict=True) if value is not None}
        metadata = {
            "class": [name],
            "score": [f"{score:.4f}"],
            "count": ["1"],
            "grouped_by": [grouped_by[n]],
            "reasons": [
                f"{column}={_shown(cells.get(column))} ({part:+.4f})"
                for column, part in zip(columns, parts[n, strongest], strict=True)
            ],
            "other_columns": [f"{parts[n].sum() - parts[n, strongest].sum():+.4f}"],
            "baseline_score": [f"{starts[n]:.4f}"],
        }
        yield {
            "timestamp": _timestamp(times[rows[n]]),
            "event_type": "alert",
            **fields,
            **({"proto": fields["proto"].upper()} if "proto" in fields else {}),
            "alert": {
                "action": "allowed",
                "gid": 1,
                "signature_id": _FIRST_ID + zlib.crc32(name.encode()) % _IDS,
                "rev": 1,
                "signature": f"fedsentry: {name}",
                "category": "Misc Attack",
                "severity": 1 if score >= _SURE else 2,
                "metadata": metadata,
            },
        }


def recount(first: Alert, rows: int, latest: float) -> Alert:
    """The alert for the `rows` that followed `first` in its group."""
    metadata = first["alert"]["metadata"] | {"count": [str(rows)], "since": [first["timestamp"]]}
    return first | {"timestamp": _timestamp(latest), "alert": first["alert"] | {"metadata": metadata}}


def _timestamp(seconds: float) -> str:
    return datetime.fromtimestamp(seconds, UTC).strftime("%Y-%m-%dT%H:%M:%S.%f%z")


def _shown(value: object) -> str:
    if isinstance(value, float):
        return f"{value:.0f}" if value.is_integer() and abs(value) < 1e15 else f"{value:.6g}"
    return "missing" if value is None else str(value)[:80]
