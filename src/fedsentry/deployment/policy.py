"""A site's own settings, and the jobs that it accepts under them."""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, ValidationError, field_validator

from fedsentry.deployment.files import checked_name
from fedsentry.deployment.messages import NOT_IN_A_JOB, Job
from fedsentry.errors import FedsentryError, listing, suggestion
from fedsentry.models import MODELS
from fedsentry.settings import Settings
from fedsentry.toml_file import read_toml
from fedsentry.traffic.slices import DEFAULT_TIMEOUT
from fedsentry.training.recipes import resolve


class RefusedError(FedsentryError):
    """Its text goes to the coordinator, so it may quote only what the coordinator knows already."""


class SiteSettings(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, coerce_numbers_to_str=True, defer_build=True)

    data: tuple[str, ...] = ()
    header: bool = True
    label: str = ""
    label_by_name: bool = False  # without it, no name of a file or folder leaves the site
    benign: tuple[str, ...] = ()
    attacks: tuple[str, ...] = ()
    as_written: bool = False
    drop: tuple[str, ...] = ()
    keep: tuple[str, ...] = ()
    unlabelled: Literal["refuse", "skip"] = "refuse"
    rules: str = ""
    active_timeout: float | None = Field(None, ge=0, le=86_400)
    models: tuple[str, ...] = ()  # own models that a job may name
    shares_scores: bool = False  # whether a report for all members may show this site
    least_class_rows: int = Field(2, ge=0)  # a label on fewer rows is never named to the coordinator
    max_epsilon: float | None = Field(None, gt=0)  # take only private jobs, up to this much in all
    max_delta: float = Field(1e-6, gt=0, lt=1)
    coordinator: str = ""  # its address, if not the invitation's

    @field_validator("data", "benign", "attacks", "drop", "keep", "models", mode="before")
    @classmethod
    def _listed(cls, value: object) -> object:
        return [value] if isinstance(value, str | int) else value

    @classmethod
    def read(cls, config: Path | None, given: Mapping[str, Any]) -> Self:
        """`given` overrides the file, whose paths count from its own folder."""
        stored = cls._checked(read_toml(config, "settings file"))._under(config.parent) if config else cls()
        return cls._checked(stored.model_dump() | dict(given))._under(Path())

    @classmethod
    def _checked(cls, values: Mapping[str, Any]) -> Self:
        try:
            return cls.model_validate(values)
        except ValidationError as error:
            name, reason = str(error.errors()[0]["loc"][0]), error.errors()[0]["msg"]
            if name in cls.model_fields:
                raise FedsentryError(f"The site's setting {name} is wrong. {reason}.") from None
            raise FedsentryError(
                f"A site has no setting {name!r}. {suggestion(name, cls.model_fields)}"
            ) from None

    def _under(self, folder: Path) -> Self:
        def whole(path: str) -> str:
            return path and str((folder / Path(path).expanduser()).absolute())

        return self.model_copy(update={"data": tuple(map(whole, self.data)), "rules": whole(self.rules)})

    def for_reading(self, settings: Settings) -> Settings:
        """A job's settings, with this site's word on what to read and how."""
        own = self.model_dump(include=set(Settings.model_fields), exclude_none=True)
        return settings.model_copy(update=own | {"split": "file", "test_share": 0.0})


def accepted(job: Job, own: SiteSettings) -> Settings:
    """The job's settings. No name in them is imported, and no path opened, on the coordinator's word."""
    if local := sorted(NOT_IN_A_JOB & job.settings.keys()):
        raise RefusedError(f"The job sets {listing(local)}, which only a site's own settings may.")
    if not re.fullmatch("[0-9a-f]{16}", job.id):
        raise RefusedError("The job's id is not 16 hexadecimal digits.")
    try:
        checked_name(job.run, "run")
        settings = Settings.checked(job.settings)
    except FedsentryError as error:
        raise RefusedError(str(error)) from None
    is_finely_cut = 0 < (settings.active_timeout or 0) < DEFAULT_TIMEOUT
    if settings.epsilon and is_finely_cut and own.active_timeout is None:
        # The guarantee is for one row, so whoever makes the rows shorter makes it weaker.
        raise RefusedError(
            f"The job cuts connections into slices of under {DEFAULT_TIMEOUT:g} s. Under privacy only a "
            "site's own active_timeout may."
        )
    if settings.model not in (*MODELS, *own.models):
        raise RefusedError(
            f"The job names the model {settings.model}, which this site has not allowed with --allow-model."
        )
    try:
        resolve(job.settings | {"epochs": 1, "model": settings.model if settings.model in MODELS else "gru"})
    except FedsentryError as error:
        raise RefusedError(str(error)) from None
    return settings
