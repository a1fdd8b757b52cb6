"""Whether a frame is of the kind that a model was trained on, and its cells in the model's own terms."""

import re

import polars as pl

from fedsentry.errors import FedsentryError, listing
from fedsentry.features.encoder import Encoder, Feature
from fedsentry.flows import protocols
from fedsentry.runs.model_file import Card
from fedsentry.traffic import known
from fedsentry.traffic.cells import Cells, as_text
from fedsentry.traffic.slices import one_timeout, timeout_in

_PROTOCOL_COLUMN = re.compile(r"(ip_|l4_)?proto(col)?(_type|_name|_identifier)?|pr")


def check_fit(card: Card, frame: pl.DataFrame, name: str) -> None:
    """Refuse a frame that lacks columns of the model, or whose flows were cut otherwise."""
    timeout = timeout_in(frame, name)
    lacking = [column for column in card.encoder.columns if column not in frame.columns]
    if lacking:
        editions = known.edition_of(card.encoder.columns), known.edition_of(frame.columns)
        hint = "Give input from the exporter that the model was trained on."
        if all(editions) and editions[0] != editions[1]:
            hint = (
                f"The model was trained on the {editions[0]}-column edition of CICIoMT2024, and this "
                "is the other."
            )
        elif timeout is not None:
            hint = "To score captures or flow logs, train on input of the same kind."
        raise FedsentryError(
            f"{name} lacks {len(lacking)} of the model's columns: {listing(lacking, 50)}. {hint}"
        )
    one_timeout({"The model's training data": card.active_timeout, name: timeout})


def cells_for(encoder: Encoder, frame: pl.DataFrame) -> Cells:
    """The encoder's columns, with protocols by name or by number as they were in training."""
    for feature in encoder.features:
        spellings = protocol_spellings(feature)
        if spellings and feature.column in frame.columns:
            frame = frame.with_columns(_respelt(frame[feature.column], spellings))
    return Cells.of(frame, encoder.columns)


def protocol_spellings(feature: Feature) -> dict[str, str]:
    """For a column of IP protocols, the spellings that the model did not see, each with the one it did."""
    is_numeric = bool(feature.edges or feature.moments)
    if not _PROTOCOL_COLUMN.fullmatch(feature.column) or is_numeric == bool(feature.words):
        return {}
    named = [(str(number), name) for number, name in protocols.NAMES.items() if number != protocols.ARP]
    # A name stands for its lowest number: ICMP is that of IPv4.
    return {name: number for number, name in reversed(named)} if is_numeric else dict(named)


def _respelt(cells: pl.Series, spellings: dict[str, str]) -> pl.Series:
    distinct = as_text(cells.unique().drop_nulls())
    plain = {each: each.strip().lower().removesuffix(".0") for each in distinct}
    changes = {each: spellings[spelling] for each, spelling in plain.items() if spelling in spellings}
    return as_text(cells).replace(changes) if changes else cells
