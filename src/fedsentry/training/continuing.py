"""`train --from`: go on from a model, with its encoder and its classes."""

from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from fedsentry.algorithms.parts import Vector
from fedsentry.errors import FedsentryError, listing
from fedsentry.features.grid import LEAST_ROWS
from fedsentry.features.summary import Summary
from fedsentry.models import MODELS
from fedsentry.runs.model_file import Card, load_model
from fedsentry.settings import Settings
from fedsentry.traffic.labels import in_order
from fedsentry.traffic.slices import one_timeout
from fedsentry.training.kernel import kernel_for
from fedsentry.training.protocol import Plan


def inherited(chosen: dict[str, Any]) -> dict[str, Any]:
    """The settings that the earlier model fixes."""
    card, given = load_model(Path(chosen["start_from"]))[0], Settings.checked(chosen)
    fixed = card.model_dump(
        include={"model", "hidden", "window", "task", "active_timeout"}, exclude_none=True
    )
    fixed["encoding"] = card.encoder.encoding
    if card.model not in MODELS and "model" not in chosen:
        raise FedsentryError(
            f"{given.start_from} was trained as the model {card.model!r}, and a name in a file is "
            "never imported. If you trust it, pass it with --model."
        )
    for name, value in fixed.items():
        if name in chosen and getattr(given, name) != value:
            raise FedsentryError(
                f"{given.start_from} was trained with {name} = {value}, and going on from it cannot "
                f"change that. Leave {name} out."
            )
    return fixed


def continued_card(
    settings: Settings,
    summaries: Sequence[Summary],
    classes: Collection[str],
    benign: Collection[str],
    timeout: float | None,
) -> tuple[Card, dict[str, str]]:
    """The earlier card, threshold included, with the new classes; and why columns are left out."""
    card = load_model(Path(settings.start_from))[0]
    one_timeout({settings.start_from: card.active_timeout, "the new data": timeout})
    given = [summary.columns.keys() for summary in summaries if summary.columns]
    if lacking := [name for name in card.encoder.columns if not all(name in each for each in given)]:
        raise FedsentryError(
            f"The data lacks {listing(lacking, 50)}, which {settings.start_from} reads. "
            "Give data from the same exporter, with the same --keep and --drop."
        )
    spelt = {name.casefold(): name for name in classes}
    update: dict[str, Any] = {
        "classes": in_order({*classes, *(spelt.get(name.casefold(), name) for name in card.classes)}),
        "benign": in_order({*benign, *(spelt.get(name.casefold(), name) for name in card.benign)}),
        "false_alarms": None,
        "attack_scores": (),
        "class_scores": {},
    }
    unread = {name for each in given for name in each} - set(card.encoder.columns)
    return card.model_copy(update=update), dict.fromkeys(unread, "the earlier model does not read it")


def first_model(plan: Plan) -> Vector:
    """Fresh weights, or the earlier model's with a fresh output for each new class."""
    card, settings = plan.card, plan.settings
    kernel = kernel_for(card.model, card.shape)
    model = kernel.first_model(settings.seed)
    if not settings.start_from:
        return model
    earlier, weights = load_model(Path(settings.start_from))
    places = places_in(card, earlier)
    for name, fresh in kernel.layout.part(model).items():
        # Only an axis that runs over the classes grows with them.
        grown = [
            places if old != new else range(old)
            for old, new in zip(weights[name].shape, fresh.shape, strict=True)
        ]
        if any(
            axis is places and old != len(places)
            for axis, old in zip(grown, weights[name].shape, strict=True)
        ):
            raise FedsentryError(
                f"The weights {name} of {settings.start_from} cannot take new classes. Train afresh."
            )
        fresh[np.ix_(*grown)] = weights[name]
    return model


def places_in(card: Card, earlier: Card) -> list[int]:
    """For each class of the `earlier` model, its place among those of the model that goes on from it."""
    folded = [name.casefold() for name in card.classes]
    return [folded.index(name.casefold()) for name in earlier.classes]


def check_new_data(plan: Plan, rows: Mapping[str, int]) -> None:
    """Refuse data, given as its training rows by class, that could only teach a detector one answer."""
    card = plan.card
    earlier = plan.settings.start_from
    if not card.benign:
        return
    benign = sum(count for name, count in rows.items() if name in card.benign)
    if benign == sum(rows.values()):
        raise FedsentryError(
            f"The new data has no attack rows, so it could only teach {earlier} to stop alerting. "
            "To fit the model to your benign traffic, use `fedsentry calibrate`. "
            "To train on it, add rows of the attacks."
        )
    if benign < LEAST_ROWS:
        raise FedsentryError(
            f"The new data has {benign} benign training rows, so it could only teach {earlier} to alert on "
            f"everything. Add benign traffic: at least {LEAST_ROWS} rows, and better some thousand."
        )


def not_in_new_data(plan: Plan) -> list[str]:
    """The classes that a run which goes on from a model has no training rows of."""
    if not plan.settings.start_from:
        return []
    return [name for name, share in zip(plan.card.classes, plan.class_shares, strict=True) if not share]


def forgetting(plan: Plan, tested: Collection[str] = ()) -> list[str]:
    """A warning about the earlier model's attacks that are neither trained on nor `tested`."""
    absent = [name for name in not_in_new_data(plan) if name not in (*tested, *plan.card.benign)]
    if not absent:
        return []
    return [
        f"The new data has no rows of {listing(absent)}, so nothing shows whether the model still "
        "catches them. Add some."
    ]
