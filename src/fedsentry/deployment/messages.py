"""Everything that crosses the network. The coordinator asks, and a site answers each question once."""

from dataclasses import dataclass, field
from typing import Any

from fedsentry.algorithms.parts import Vector
from fedsentry.engines.codec import MalformedError, decode, encode
from fedsentry.features.summary import Summary
from fedsentry.runs.model_file import Card
from fedsentry.settings import Settings
from fedsentry.training.protocol import Evaluation, Reply, Review, Task

FORMAT = 3
# Settings that name files, say how to read them, or arrange a simulation. No job carries them.
NOT_IN_A_JOB = frozenset(
    {
        "data",
        "test",
        "rules",
        "start_from",
        "header",
        "label_by_name",
        "label",
        "benign",
        "attacks",
        "as_written",
        "unlabelled",
        "threads",
        "batch_sites",
        "engine",
    }
    | {"sites", "split", "test_share", "site_rows", "fault", "gain"}
)


@dataclass(frozen=True)
class Job:
    """Answered with a `Registration`."""

    id: str
    run: str
    settings: dict[str, Any]


@dataclass(frozen=True)
class Prepare:
    card: Card
    class_shares: tuple[float, ...]
    epochs: float
    unshared: tuple[str, ...]  # columns that are left out because some site lacks them


@dataclass(frozen=True)
class Evaluate:
    model: Vector


@dataclass(frozen=True)
class Calibrate:
    """Answered with a `Review`."""

    model: Vector


@dataclass(frozen=True)
class Explain:
    model: Vector
    baseline: tuple[float, ...]


@dataclass(frozen=True)
class Result:
    card: Card
    model: Vector


@dataclass(frozen=True)
class Hello:
    """The only message that a site sends unasked, once a connection."""


@dataclass(frozen=True)
class Registration:
    summary: Summary
    rows: int
    train_rows: int
    shares_scores: bool


@dataclass(frozen=True)
class Effects:
    columns: Vector


@dataclass(frozen=True)
class Done:
    """The answer when there is nothing to tell."""


@dataclass(frozen=True)
class Refusal:
    reason: str  # never an error's own text, which could quote a row
    lasting: bool  # asking again is of no use


@dataclass(frozen=True)
class Usage:
    seconds: float
    cpu_seconds: float
    memory_bytes: int


@dataclass(frozen=True)
class Envelope:
    format: int
    kind: str
    number: int  # the question's, which its answer repeats
    body: bytes
    usage: dict[str, Usage] = field(default_factory=dict)  # by phase


def kind_of(message: object) -> str:
    return type(message).__name__.lower()


def _by_kind(*types: type) -> dict[str, type]:
    return {each.__name__.lower(): each for each in types}


QUESTIONS = _by_kind(Job, Prepare, Task, Evaluate, Calibrate, Explain, Result)
ANSWERS = _by_kind(Registration, Reply, Evaluation, Review, Effects, Done, Refusal)
_PHASES = {"job": "registering", "task": "training", "prepare": "syncing", "result": "stopping"}
PHASES = (*_PHASES.values(), "evaluating")


def phase_of(kind: str) -> str:
    """The phase that a kind of question belongs to."""
    return _PHASES.get(kind, "evaluating")


def job_for(id_: str, run: str, settings: Settings) -> Job:
    return Job(id_, run, settings.model_dump(exclude=set(NOT_IN_A_JOB)))


def sealed(message: object, number: int, usage: dict[str, Usage] | None = None) -> bytes:
    return encode(Envelope(FORMAT, kind_of(message), number, encode(message), usage or {}))


def opened(envelope: Envelope, kinds: dict[str, type]) -> object:
    if envelope.format != FORMAT:
        raise MalformedError(
            f"of format {envelope.format}, not {FORMAT}; install one version of fedsentry everywhere"
        )
    if envelope.kind not in kinds:
        raise MalformedError("of an unknown kind")
    return decode(kinds[envelope.kind], envelope.body)
