"""Read a capture, stored or live, as flows."""

import time
from collections.abc import Iterator

import polars as pl

from fedsentry.errors import FedsentryError
from fedsentry.flows.blocks import Blocks
from fedsentry.flows.clock import SECOND
from fedsentry.flows.containers import Container, DamagedCaptureError
from fedsentry.flows.packets import Decoder
from fedsentry.flows.records import concat, size
from fedsentry.flows.table import FlowTable

_LIVE_WITHIN = 5 * SECOND
_IN_TRANSIT = SECOND // 2
"""How long a captured packet may take to get here."""
_TICK_SECONDS = 0.25


def read(source: Blocks, active_timeout: float) -> Iterator[pl.DataFrame]:
    container, table, tally = Container(), FlowTable(active_timeout, source.tally), source.tally
    decoder = Decoder(tally.skipped)
    damaged = live = False
    while not damaged and (block := source.read()):
        parts = []
        try:
            for frames in container.feed(block):
                tally.packets += len(frames.start)
                parts.append(decoder.decode(frames))
        except DamagedCaptureError as error:
            if source.strict:
                raise FedsentryError(
                    f"{source.name} is damaged: {error}. Repair it with pcapfix, or capture again."
                ) from error
            tally.damaged.append(source.name)
            damaged = True
        packets = concat(parts)
        if size(packets):
            # Only packets stamped with the present make silence mean that time has passed on the wire.
            live = abs(time.time_ns() - int(packets["time"][-1])) < _LIVE_WITHIN
            yield from table.add(packets)
        while live and not damaged and source.ready(_TICK_SECONDS) is False:
            yield from table.wait_until(time.time_ns() - _IN_TRANSIT)
    if container.rest and not damaged:
        source.note_cut_off()
    yield from table.finish()
