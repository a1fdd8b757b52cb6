"""Alerts in the shape of Suricata's EVE, so that a SIEM's parser takes them as they are."""

import re
import zlib
from collections import defaultdict
from collections.abc import Iterator, Sequence
from datetime import UTC, datetime
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from fedsentry.detection.endpoints import PORTLESS, endpoints_of
from fedsentry.detection.groups import Group, Row
from fedsentry.detection.scoring import Scored
from fedsentry.flows import with_community_id
from fedsentry.flows.protocols import COUNTERPARTS, ICMP, ICMP6
from fedsentry.traffic.cells import Rows, as_text
from fedsentry.traffic.names import key_of
from fedsentry.traffic.order import columns_by_kind
from fedsentry.traffic.part import keyed

Alert = dict[str, Any]
Metadata = dict[str, list[str]]

REASONS = 3
_SURE = 0.99
# The upper tenth of the signature ids that are set aside for local rules.
_FIRST_ID, _IDS = 1_900_000, 100_000
_ALERTS_AT_ONCE = 8_192
_SURICATAS_ID = re.compile(r"[0-9]{1,19}")


class Draft(NamedTuple):
    """An alert to write: for one row, or for its whole group with that row as the example."""

    row: Row
    group: Group
    sums_up: bool


class _Ends(NamedTuple):
    src_ip: str | None
    src_port: int | None
    dest_ip: str | None
    dest_port: int | None
    proto: str | None
    community_id: str | None


class _Flow(NamedTuple):
    time: float
    fields: dict[str, str | int]  # those of EVE's own that the row has
    metadata: Metadata


def alerts_for(drafts: Sequence[Draft]) -> Iterator[Alert]:
    """The alerts, in order. Their rows are explained together, which is far faster than one by one."""
    for start in range(0, len(drafts), _ALERTS_AT_ONCE):
        some = drafts[start : start + _ALERTS_AT_ONCE]
        places = defaultdict(list)
        for draft in some:
            places[draft.row.chunk].append(draft.row.place)
        flows = {chunk: _flows(chunk, np.array(rows)) for chunk, rows in places.items()}
        for draft in some:
            yield _alert(draft, next(flows[draft.row.chunk]))


def _alert(draft: Draft, flow: _Flow) -> Alert:
    group = draft.group
    metadata = {
        "class": [group.label],
        "score": [f"{draft.row.score:.4f}"],
        "count": ["1"],
        "grouped_by": [group.grouped_by],
        **flow.metadata,
    }
    if draft.sums_up:
        metadata |= _summary(group)
    highest = group.highest_score if draft.sums_up else draft.row.score
    return {
        "timestamp": metadata["until"][0] if draft.sums_up else _timestamp(flow.time),
        "event_type": "alert",
        **flow.fields,
        "alert": {
            "action": "allowed",
            "gid": 1,
            "signature_id": _FIRST_ID + zlib.crc32(group.label.encode()) % _IDS,
            "rev": 1,
            "signature": f"fedsentry: {group.label}",
            "category": "Misc Attack",
            "severity": 1 if highest >= _SURE else 2,
            "metadata": metadata,
        },
    }


def _summary(group: Group) -> Metadata:
    metadata = {
        # The first row has had its own alert.
        "count": [str(group.rows - 1)],
        "rows": [str(group.rows)],
        "since": [_timestamp(group.since)],
        "until": [_timestamp(group.until)],
        "highest_score": [f"{group.highest_score:.4f}"],
    }
    for name, census in (("target", group.targets), ("port", group.ports), ("source", group.sources)):
        busiest = census.busiest()
        if busiest:
            metadata[f"{name}s"] = [str(value) for value in busiest]
            metadata[f"{name}_count"] = [str(census.distinct)]
    if "targets" in metadata:
        metadata["target_rows"] = [str(group.targets.rows[target]) for target in metadata["targets"]]
    return metadata


def _flows(chunk: Scored, rows: Rows) -> Iterator[_Flow]:
    frame = chunk.frame[rows]
    named = keyed(frame)
    ends = with_community_id(endpoints_of(named))
    id_column = columns_by_kind(named.drop("tunnel_parents", strict=False)).get("flow id")
    uids = as_text(named[id_column]).to_list() if id_column else [None] * len(rows)
    is_zeeks_layout = "id_orig_p" in named.columns
    found = zip(chunk.times[rows].tolist(), ends.rows(), uids, _explanations(chunk, rows, frame), strict=True)
    for time, end, uid, metadata in found:
        fields = _fields(_Ends(*end), is_zeeks_layout)
        if uid:
            metadata["uid"] = [uid]
        if uid and _SURICATAS_ID.fullmatch(uid):
            fields["flow_id"] = int(uid)
        yield _Flow(time, fields, metadata)


def _fields(ends: _Ends, is_zeeks_layout: bool) -> dict[str, str | int]:
    """Those of EVE's fields that a row has."""
    fields = ends._asdict() | {"proto": ends.proto and ends.proto.upper()}
    if ends.proto in PORTLESS:
        fields |= {"src_port": None, "dest_port": None, "community_id": None}
    if ends.proto == "icmp":
        number = ICMP6 if ":" in (ends.src_ip or "") else ICMP
        fields["proto"] = "IPv6-ICMP" if number == ICMP6 else "ICMP"
        if is_zeeks_layout:
            # One port is the type. The other is the code, unless the type is one of a pair.
            code = 0 if ends.src_port in COUNTERPARTS[number] else ends.dest_port
            fields |= {"icmp_type": ends.src_port, "icmp_code": code, "community_id": ends.community_id}
    return {name: value for name, value in fields.items() if value is not None}


def _explanations(chunk: Scored, rows: Rows, frame: pl.DataFrame) -> Iterator[Metadata]:
    """For each row, its strongest reasons and the other parts of its score."""
    starts, parts = chunk.attributions(rows)
    strongest = np.argsort(-parts, axis=1, kind="stable")[:, :REASONS]
    strongest_parts = np.take_along_axis(parts, strongest, axis=1)
    others = parts.sum(axis=1) - strongest_parts.sum(axis=1)
    titles = {key_of(title): title for title in frame.columns}
    columns = [titles.get(key, key) for key in chunk.card.encoder.columns]
    cells = {
        place: frame[columns[place]].to_list() if columns[place] in frame.columns else [None] * len(rows)
        for place in np.unique(strongest).tolist()
    }
    found = zip(strongest.tolist(), strongest_parts.tolist(), others.tolist(), starts.tolist(), strict=True)
    for row, (places, shares, other, start) in enumerate(found):
        yield {
            "reasons": [
                f"{columns[place]}={_shown(cells[place][row])} ({share:+.4f})"
                for place, share in zip(places, shares, strict=True)
            ],
            "other_columns": [f"{other:+.4f}"],
            "baseline_score": [f"{start:.4f}"],
        }


def _timestamp(seconds: float) -> str:
    return datetime.fromtimestamp(seconds, UTC).isoformat(timespec="microseconds").replace("+00:00", "+0000")


def _shown(value: object) -> str:
    if isinstance(value, float):
        return f"{value:.0f}" if value.is_integer() and abs(value) < 1e15 else f"{value:.6g}"
    return "missing" if value is None else str(value)[:80]
