"""The flows of a capture that have not ended yet."""

from collections.abc import Iterator

import numpy as np
import polars as pl

from fedsentry.flows import counters
from fedsentry.flows.clock import SECOND, Clock
from fedsentry.flows.connections import Connections
from fedsentry.flows.records import Mask, Records, concat, size, take
from fedsentry.flows.tally import Tally

MOST_OPEN = 100_000
TRIM_EVERY = 65_536
"""The table is trimmed at fixed packet counts, so that the result does not depend on the batches."""


class FlowTable:
    """Takes packets, and gives each flow once the packets' clock has passed its deadline."""

    def __init__(self, active_timeout: float, tally: Tally) -> None:
        self._slice = round(active_timeout * SECOND)
        self._tally = tally
        self._clock = Clock()
        self._connections = Connections()
        self._open: Records = {}
        self._packets = 0

    def add(self, packets: Records) -> Iterator[pl.DataFrame]:
        while size(packets):
            room = TRIM_EVERY - self._packets % TRIM_EVERY
            self._count(take(packets, slice(room)))
            packets = take(packets, slice(room, None))
            yield from self._expire()
            if self._packets % TRIM_EVERY == 0:
                kept, dropped = self._connections.trim(MOST_OPEN)
                self._tally.ended_early += dropped
                yield from self._release(~np.isin(self._open["connection"], kept))

    def wait_until(self, time: int) -> Iterator[pl.DataFrame]:
        """Let time pass with no packet."""
        self._clock.advance(np.array([time]))
        yield from self._expire()

    def finish(self) -> Iterator[pl.DataFrame]:
        yield from self._release(np.ones(size(self._open), np.bool_))

    def _count(self, packets: Records) -> None:
        packets["number"] = self._packets + np.arange(size(packets))
        packets["clock"] = self._clock.advance(packets["time"])
        self._packets += size(packets)
        packets = self._connections.assign(packets)
        packets["slice"], packets["deadline"] = np.zeros_like(packets["born"]), packets["expires"]
        if self._slice:
            packets["slice"] = (packets["clock"] - packets["born"]) // self._slice
            slice_end = packets["born"] + (packets["slice"] + 1) * self._slice - 1
            packets["deadline"] = np.minimum(packets["expires"], slice_end)
        new = counters.count(packets)
        if not self._open:
            self._open = new
            return
        goes_on = np.isin(self._open["connection"], new["connection"])
        both = concat([take(self._open, goes_on), new])
        merged = counters.merge(take(both, np.argsort(both["connection"], kind="stable")))
        self._open = concat([take(self._open, ~goes_on), merged])

    def _expire(self) -> Iterator[pl.DataFrame]:
        self._connections.expire(self._clock.now)
        if self._open:
            yield from self._release(self._open["deadline"] < self._clock.now)

    def _release(self, ended: Mask) -> Iterator[pl.DataFrame]:
        rows = np.flatnonzero(ended)
        if len(rows):
            order = np.lexsort((self._open["connection"][rows], self._open["deadline"][rows]))
            flows, self._open = take(self._open, rows[order]), take(self._open, ~ended)
            yield counters.as_flows(flows, sliced=self._slice > 0)
