"""The fields of a run folder that are shown. Nearly all are optional: real and private runs know less.

Declaring them lets the decoder skip the rest, which is most of a long run's events.
"""

from pathlib import Path
from typing import TypeVar

from msgspec import DecodeError, Struct, ValidationError, convert
from msgspec.json import Decoder

from fedsentry.runs.storage import damaged

T = TypeVar("T")


class Brief(Struct, gc=False):
    weighted_f1: float | None = None


class ClassScores(Struct, gc=False):
    precision: float | None = None
    recall: float | None = None
    f1: float | None = None
    rows: float | None = None


class Scores(Struct, gc=False):
    rows: float | None = None
    accuracy: float | None = None
    weighted_f1: float | None = None
    macro_f1: float | None = None
    false_alarm_rate: float | None = None
    per_class: dict[str, ClassScores] = {}
    confusion: list[list[float]] = []


class Privacy(Struct, gc=False):
    epsilon: float | None = None
    delta: float | None = None
    unit: str | None = None


class Usage(Struct, gc=False):
    seconds: float | None = None
    cpu_seconds: float | None = None
    memory_bytes: float | None = None
    bytes_sent: float | None = None
    bytes_received: float | None = None


class SiteRound(Struct, gc=False):
    status: str = ""
    flagged: bool | None = None
    rejected: str | None = None
    loss_z: float | None = None
    distance_z: float | None = None
    kurtosis: float | None = None
    test: Brief | None = None
    resources: dict[str, Usage] | None = None


class Event(Struct, gc=False, tag_field="event"):
    round: int | None = None
    time: float | None = None


class Round(Event, tag="round"):
    round: int = 0
    seconds: float = 0.0
    bytes_up: float = 0.0
    bytes_down: float = 0.0
    test: Scores | None = None
    validation: Brief | None = None
    privacy: Privacy | None = None
    sites: dict[str, SiteRound] = {}


class Phase(Event, tag="phase"):
    phase: str = ""
    connected: list[str] | None = None
    waiting_for: list[str] = []
    message: str | None = None


class Against(Struct):
    alone: float
    shared: float


class Gain(Struct):
    weighted_f1: Against
    per_class: dict[str, Against] = {}


class SiteFacts(Struct):
    rows: float | None = None
    classes: dict[str, float] | None = None
    fault: str | None = None
    shares_scores: bool | None = None
    test: Scores | None = None
    own: Brief | None = None
    gain: Gain | None = None


class Data(Struct):
    rows: int | None = None
    test_rows: int = 0
    left_out: dict[str, str] = {}
    warnings: list[str] = []


class Card(Struct):
    classes: list[str] = []
    benign: list[str] = []


class Facts(Struct):
    """`run.json`."""

    card: Card | None = None
    data: Data | None = None  # only a simulation sees the data
    left_out: dict[str, str] = {}
    sites: dict[str, SiteFacts] = {}


class Catch(Struct):
    """One attack's rows at the alert threshold."""

    rows: int | None = None
    caught: int | None = None
    missed: int | None = None
    recall: float | None = None


class Rates(Struct):
    false_alarm_rate: float | None = None
    recall: float | None = None
    per_class: dict[str, Catch] = {}


class Alerting(Struct):
    budget: float | None = None
    threshold: float | None = None
    test: Rates | None = None


class Change(Struct):
    """One class's test rows, under an earlier model and under the one that went on from it.

    A row is `named` if its likeliest class is its own.
    """

    rows: int
    alerted_earlier: int
    alerted: int
    named_earlier: int
    named: int


class Earlier(Struct):
    """The model that a run went on from."""

    threshold: float
    per_class: dict[str, Change]


class Summary(Struct):
    """`summary.json`."""

    stopped: bool = False
    rounds: int = 0
    test: Scores | None = None
    sites: dict[str, SiteFacts] = {}
    warnings: list[str] = []
    grave_warnings: list[str] = []
    alerting: Alerting | None = None
    earlier: Earlier | None = None
    importance: dict[str, float] | None = None
    privacy: Privacy | None = None


class _Other(Struct):
    event: str


_KNOWN, _ANY = Decoder(Round | Phase), Decoder(_Other)


def event_of(line: bytes) -> Round | Phase | None:
    """None for a kind of event that is not shown. A damaged line raises ValueError."""
    try:
        event: Round | Phase = _KNOWN.decode(line)
    except DecodeError:
        if _ANY.decode(line).event in ("round", "phase"):
            raise
        return None
    return event


def record_of(content: object, kind: type[T], path: Path) -> T:
    try:
        return convert(content, kind)
    except ValidationError as error:
        raise damaged(path, error) from None
