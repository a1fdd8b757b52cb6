"""Alerts in EVE JSON, followed as they are appended."""

import re
from collections import deque
from collections.abc import Mapping
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import NamedTuple

from msgspec import Struct, field
from msgspec.json import Decoder

from fedsentry.report.tail import Tail

MOST_A_FILE = 50_000
_BACKLOG_BYTES, _SNIFFED_BYTES = 64 << 20, 256 << 10
_ALERT = re.compile(rb'^\{.*"event_type": ?"alert"', re.MULTILINE)


class Spread(NamedTuple):
    """The addresses or ports of a group of rows."""

    named: str = ""  # the busiest, with spaces between them
    distinct: int = 0


class Alert(NamedTuple):
    time: str  # in UTC
    label: str
    score: float | None  # the highest of its rows
    rows: int
    source: str
    destination: str
    protocol: str
    reasons: list[str]
    file: str
    since: str  # in UTC; empty for a single row
    sources: Spread
    targets: Spread
    ports: Spread


class _Metadata(Struct):
    label: list[str] = field(name="class", default_factory=list)
    score: list[float] = []
    count: list[int] = []
    reasons: list[str] = []
    highest_score: list[float] = []
    since: list[str] = []
    sources: list[str] = []
    source_count: list[int] = []
    targets: list[str] = []
    target_count: list[int] = []
    ports: list[str] = []
    port_count: list[int] = []


class _Body(Struct):
    signature: str = ""
    metadata: _Metadata = field(default_factory=_Metadata)


class _Record(Struct):
    timestamp: str
    alert: _Body
    src_ip: str | None = None
    src_port: int | None = None
    dest_ip: str | None = None
    dest_port: int | None = None
    proto: str | None = None


# Not strict, since EVE writes the numbers in `metadata` as text.
_DECODER = Decoder(_Record, strict=False)


def holds_alerts(path: Path) -> bool:
    with suppress(OSError):
        if path.is_file():
            with path.open("rb") as file:
                return bool(_ALERT.search(file.read(_SNIFFED_BYTES)))
    return False


class AlertReader:
    """Keeps the newest alerts of each file."""

    def __init__(self) -> None:
        self._files: dict[str, tuple[Tail, deque[Alert]]] = {}

    def read(self, files: Mapping[str, Path]) -> list[Alert]:
        self._files = {
            name: kept for name, kept in self._files.items() if name in files and not kept[0].replaced
        }
        for name, path in files.items():
            tail, alerts = self._files.setdefault(name, (Tail(path), deque(maxlen=MOST_A_FILE)))
            for line in tail.lines(_BACKLOG_BYTES):
                # Other kinds of EVE record, and a line that a crash cut short.
                with suppress(ValueError, OverflowError):
                    alerts.append(_alert(_DECODER.decode(line), name))
        return [alert for _, alerts in self._files.values() for alert in alerts]


def _alert(record: _Record, file: str) -> Alert:
    about = record.alert.metadata
    return Alert(
        _in_utc(record.timestamp),
        about.label[0] if about.label else record.alert.signature,
        max(about.highest_score or about.score, default=None),
        about.count[0] if about.count else 1,
        _endpoint(record.src_ip, record.src_port),
        _endpoint(record.dest_ip, record.dest_port),
        record.proto or "",
        about.reasons,
        file,
        _in_utc(about.since[0]) if about.since else "",
        Spread(" ".join(about.sources), max(about.source_count, default=0)),
        Spread(" ".join(about.targets), max(about.target_count, default=0)),
        Spread(" ".join(about.ports), max(about.port_count, default=0)),
    )


def _in_utc(timestamp: str) -> str:
    return datetime.fromisoformat(timestamp).astimezone(UTC).isoformat(" ", "microseconds")[:26]


def _endpoint(address: str | None, port: int | None) -> str:
    if not port:
        return address or ""
    return f"[{address}]:{port}" if address and ":" in address else f"{address or ''}:{port}"
