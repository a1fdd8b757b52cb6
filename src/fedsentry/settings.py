"""Every setting of a run, declared once.

The defaults here are those of FedAvg under the `tuned` recipe. `training.recipes.resolve` lays a
recipe, an algorithm's preset and the user's own choices over them.
"""

import math
import reprlib
from collections.abc import Mapping
from typing import Any, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, ValidationError, field_validator

from fedsentry.errors import FedsentryError, suggestion

MAX_SITES = 10_000
FAULTS = ("flip", "noise", "sign", "scale", "nan", "drop", "slow")


class Settings(BaseModel):
    model_config = ConfigDict(
        extra="forbid", frozen=True, allow_inf_nan=False, coerce_numbers_to_str=True, defer_build=True
    )

    # Data
    data: tuple[str, ...] = Field((), description="files, folders or globs to train on")
    test: tuple[str, ...] = Field((), description="the server's test data")
    header: bool = Field(True, description="false if tables have no header; their columns are then 1, 2, ...")
    label_by_name: bool = Field(False, description="take each file's or folder's name as its rows' label")
    label: str = Field("", description="label column; if empty, recognised or taken from file names")
    benign: tuple[str, ...] = Field((), description="labels of normal traffic, besides those recognised")
    attacks: tuple[str, ...] = Field((), description="labels such as Unknown that are to count as attacks")
    as_written: bool = Field(
        False, description="take labels, names and connections as given, however unlikely"
    )
    drop: tuple[str, ...] = Field((), description="columns to leave out")
    keep: tuple[str, ...] = Field((), description="columns to use although they look like leaks")
    task: Literal["attack", "category", "binary"] = Field("attack", description="what the classes are")
    unlabelled: Literal["refuse", "skip"] = Field("refuse", description="what to do about rows with no label")
    rules: str = Field("", description="a TOML file that labels flows by address, port and time")
    active_timeout: float | None = Field(
        None, ge=0, le=86_400, description="seconds in a slice of a captured connection; 0 keeps it whole"
    )

    # Splits
    sites: int = Field(20, ge=1, le=MAX_SITES, description="sites to deal rows to (`iid`, `dirichlet`)")
    split: str = Field("dirichlet:0.5", description="`dirichlet:ALPHA`, `iid`, `column:NAME` or `file`")
    site_split: str = Field("80/10/10", description="each site's train/validation/test shares")
    test_share: float = Field(0.2, ge=0, lt=1, description="the server's share, when no test data is given")
    site_rows: int = Field(0, ge=0, description="deal only this many rows a site, on average; 0 deals all")

    # Model
    recipe: Literal["tuned", "plain"] = Field("tuned", description="the set of defaults")
    model: str = Field("gru", description="`gru`, `mlp`, `cnn`, `linear` or `package.module:factory`")
    hidden: int = Field(64, ge=1, le=4096, description="units in a hidden layer")
    window: int = Field(1, ge=1, le=256, description="consecutive rows that make one example")
    encoding: Literal["bins", "zscore", "raw"] = Field("bins", description="how numbers enter the model")
    bins: int = Field(32, ge=1, le=256, description="most quantile bins a column")
    whitening: float = Field(0.25, ge=0, le=0.5, description="how far a column's bins are decorrelated")
    dropout: float = Field(
        0.125, ge=0, lt=1, description="share of inputs and units that `gru` and `mlp` drop"
    )
    start_from: str = Field("", description="a model file or run folder to go on from")
    false_alarms: float = Field(0.01, ge=0, lt=1, description="share of benign rows that may raise an alert")

    # Local work
    rounds: int = Field(50, ge=1, description="rounds to run")
    epochs: float = Field(0, ge=0, description="local epochs a round; 0 suits them to the number of rows")
    batch: int = Field(128, ge=1, le=65_536, description="rows a step")
    optimizer: str = Field("adam", description="the sites' optax optimiser, fresh each round")
    # With the usual 1e-8, Adam blows the faint gradient of a class that a site lacks up into full steps.
    optimizer_eps: float = Field(0.02, gt=0, description="the `eps` of that optimiser, if it has one")
    lr: float = Field(0.03, gt=0, description="local rate η_l")
    schedule: Literal["cosine", "constant"] = Field("cosine", description="η_l over the rounds")
    even_pace: bool = Field(True, description="scale a site's η_l so that all sites' steps add up alike")
    class_weight_power: float = Field(0.2, ge=0, le=1, description="a class weighs count^−power in the loss")
    prior_shift: float = Field(
        0.75, ge=0, le=1, description="how far a site's loss allows for its own mix of classes"
    )

    # Algorithm
    algorithm: str = Field("fedavg", description="a preset of the settings below")
    client_rule: str = Field("fedavg", description="what a site does to its gradient")
    gate: Literal["wide", "flagged", "none"] = Field("wide", description="which finite updates are rejected")
    aggregation: str = Field("mean", description="`mean`, `median`, `trimmed`, `krum` or `qfedavg`")
    server_rule: str = Field("fedavg", description="how the aggregate moves the model")
    server_lr: float = Field(1.0, gt=0, description="server rate η")
    server_optimizer: str = Field("adam", description="the optax optimiser of the `fedopt` server rule")
    beta: float = Field(0.9, ge=0, le=1, description="β of both FedAvgM forms")
    beta1: float = Field(0.9, ge=0, lt=1, description="β₁ of FedAdam and FedYogi")
    beta2: float = Field(0.99, ge=0, lt=1, description="β₂ of FedAdam and FedYogi")
    tau: float = Field(1e-3, gt=0, description="τ of the three adaptive rules")
    mu: float = Field(0.01, ge=0, description="μ of FedProx and G-FedProx")
    fixed_g: float | None = Field(None, ge=0, description="hold G-FedProx's G at this value")
    q: float = Field(0.1, ge=0, description="q of q-FedAvg")
    trim: float = Field(0.2, ge=0, lt=0.5, description="share of sites that `trimmed` and `krum` distrust")
    sparsity: float = Field(0.0, ge=0, lt=1, description="share of its update that a site holds back")

    # Who takes part
    fraction: float = Field(1.0, gt=0, le=1, description="share of sites asked each round")
    sampling: Literal["uniform", "size"] = Field("uniform", description="how that share is drawn")
    stragglers: float = Field(0.0, ge=0, le=1, description="share of asked sites that do partial work")
    partial_work: Literal["keep", "drop"] = Field("keep", description="what becomes of partial work")
    fault: tuple[str, ...] = Field((), description="`KIND:COUNT` spoils the first COUNT sites")

    # G-Kernel
    significance: float = Field(0.05, gt=0, lt=1, description="two-sided level that gives the flagging z")
    spread: Literal["mad", "std"] = Field("mad", description="median and MAD, or mean and deviation")
    gate_width: float = Field(7.0, gt=0, description="deviations of distance that the `wide` gate allows")

    # Privacy
    epsilon: float | None = Field(
        None, ge=0.01, le=100, description="ε of differential privacy, for each row and the whole run"
    )
    delta: float = Field(1e-8, ge=1e-12, le=1e-4, description="δ; keep it well under 1 / a site's rows")
    sample_rate: float = Field(0.125, ge=0.001, le=1, description="a row's chance to be in a private step")
    clip: float = Field(1.0, gt=0, description="longest gradient that one row may add to a private step")

    # The run
    target: float | None = Field(None, gt=0, le=1, description="stop at this validation score")
    target_metric: Literal["weighted_f1", "macro_f1", "accuracy"] = Field(
        "weighted_f1", description="the score that `target` refers to"
    )
    gain: bool = Field(False, description="also train each site alone, to show what joining gains")
    seed: int = Field(0, ge=0, lt=2**31, description="seeds the splits, the weights and the batches")
    engine: Literal["local", "flare"] = Field("local", description="`flare` is real processes with TLS")
    deadline: float = Field(120.0, gt=0, description="seconds that a real site has to answer in")
    quorum: float = Field(0.5, gt=0, le=1, description="share of the asked real sites that a round needs")
    batch_sites: bool | None = Field(
        None, description="train many sites in one call; by default on a GPU only"
    )
    threads: int = Field(0, ge=0, le=1024, description="worker threads; 0 is one a core")

    @field_validator("data", "test", "benign", "attacks", "drop", "keep", "fault", mode="before")
    @classmethod
    def _one_or_many(cls, value: object) -> object:
        return value if isinstance(value, list | tuple) else (value,)

    @field_validator("split")
    @classmethod
    def _known_split(cls, split: str) -> str:
        kind, _, argument = split.partition(":")
        if split in ("iid", "file") or (kind == "column" and argument):
            return split
        if kind == "dirichlet" and 0 < _number(argument) < math.inf:
            return split
        raise ValueError("write dirichlet:ALPHA (above 0), iid, column:NAME or file")

    @field_validator("site_split")
    @classmethod
    def _three_shares(cls, text: str) -> str:
        shares = [_number(word) for word in text.split("/")]
        if len(shares) == 3 and shares[0] > 0 and min(shares) >= 0 and math.isclose(sum(shares), 100):
            return text
        raise ValueError("write train/validation/test shares that add up to 100, such as 80/10/10")

    @field_validator("fault")
    @classmethod
    def _known_faults(cls, faults: tuple[str, ...]) -> tuple[str, ...]:
        for kind, _, count in (fault.partition(":") for fault in faults):
            if kind not in FAULTS or not count.isdecimal():
                raise ValueError(f"write KIND:COUNT, where KIND is one of {', '.join(FAULTS)}")
        return faults

    @property
    def site_shares(self) -> tuple[float, ...]:
        return tuple(float(word) / 100 for word in self.site_split.split("/"))

    @property
    def site_column(self) -> str:
        return self.split.removeprefix("column:") if self.split.startswith("column:") else ""

    @classmethod
    def checked(cls, values: Mapping[str, Any]) -> Self:
        """Validate `values`, and report the first mistake in words."""
        try:
            return cls.model_validate(dict(values))
        except ValidationError as error:
            first = error.errors()[0]
            name = str(first["loc"][0])
            if first["type"] == "extra_forbidden":
                message = f"There is no setting {name!r}. {suggestion(name, cls.model_fields)}"
            else:
                reason = first["msg"].removeprefix("Value error, ")
                given = reprlib.repr(first["input"])
                message = f"{name} = {given} is not allowed: {reason[0].lower()}{reason[1:]}."
            raise FedsentryError(message) from None


def _number(text: str) -> float:
    try:
        return float(text)
    except ValueError:
        return math.nan
