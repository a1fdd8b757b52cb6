"""`fedsentry detect`: inputs, stored or live, to lines of EVE or CSV."""

import json
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from queue import Empty, Queue
from threading import Event, Thread
from typing import Any

import numpy as np
import polars as pl

from fedsentry.detection.alerts import Alerts, require_benign
from fedsentry.detection.detector import Detector
from fedsentry.detection.endpoints import ENDS
from fedsentry.detection.eve import Alert
from fedsentry.detection.scoring import Scored, reading_for, scan
from fedsentry.runs.spreadsheet import to_csv
from fedsentry.traffic.sources import Source

_FLOW_COLUMNS = ("ts", "uid", *ENDS, "proto")
_IDLE_SECONDS, _SECONDS_TO_END = 1.0, 5.0
# An input's place among the sources, and its next chunk, the error that ended it, or None at its end.
_Arrival = tuple[int, Scored | BaseException | None]


class Watch:
    """Bad lines are counted and passed over.

    Setting `stop` ends the inputs, and what was read is still scored.
    """

    def __init__(self, detector: Detector, sources: Sequence[Source], as_csv: bool, every_row: bool) -> None:
        if not (as_csv and every_row):
            require_benign(detector.card)
        self.detector, self.sources, self.as_csv, self.every_row = detector, sources, as_csv, every_row
        self.stop = Event()
        self.reading = replace(reading_for(detector.card), strict=False, stop=self.stop)
        self._rows, self._alerts = [0] * len(sources), 0
        self._flagged: Counter[str] = Counter()

    def counts(self) -> dict[str, Any]:
        tally = self.reading.tally
        return {
            "rows": sum(self._rows),
            "bad_lines": tally.bad_lines,
            "skipped_packets": sum(dict(tally.skipped).values()),
            "alerts": self._alerts,
            "flagged": dict(self._flagged),
        }

    def output(self, together: bool = False, header: bool = True) -> Iterator[bytes]:
        """Whole lines, as soon as they are known. Inputs are read one after another, or all `together`."""
        alerts = [Alerts(not self.every_row) for _ in self.sources]
        for n, chunk in self._arrivals(together):
            if n is None:
                yield self._eve(alert for each in alerts for alert in each.overdue())
            elif chunk is None:
                yield self._eve(alerts[n].flush())
            else:
                yield self._csv(n, chunk, header) if self.as_csv else self._eve(alerts[n].add(chunk))
                header, self._rows[n] = False, self._rows[n] + len(chunk)
                if chunk.card.benign:
                    self._flagged.update(
                        dict(chunk.attacks(np.flatnonzero(chunk.flagged)).value_counts().rows())
                    )

    def _arrivals(self, together: bool) -> Iterator[tuple[int | None, Scored | None]]:
        """Threads read ahead while the model runs. (None, None) marks a second of silence."""
        queue: Queue[_Arrival] = Queue(maxsize=1)
        places = range(len(self.sources))
        for some in [[n] for n in places] if together else [places]:
            Thread(target=self._read, args=(some, queue), daemon=True).start()
        left, waited = len(self.sources), 0.0
        while left:
            try:
                n, arrival = queue.get(timeout=_IDLE_SECONDS)
            except Empty:
                waited += _IDLE_SECONDS * self.stop.is_set()
                if waited > _SECONDS_TO_END:
                    # A pipe that has never given a byte cannot be woken.
                    yield from ((n, None) for n in places)
                    return
                yield None, None
                continue
            if isinstance(arrival, BaseException):
                raise arrival
            left -= arrival is None
            yield n, arrival

    def _read(self, places: Iterable[int], queue: Queue[_Arrival]) -> None:
        for n in places:
            try:
                for chunk in scan(self.detector.card, self.detector.model, self.sources[n], self.reading):
                    queue.put((n, chunk))
            except BaseException as error:
                queue.put((n, None if self.stop.is_set() else error))
            else:
                queue.put((n, None))

    def _eve(self, alerts: Iterable[Alert]) -> bytes:
        lines = [json.dumps(alert, separators=(",", ":")) + "\n" for alert in alerts]
        self._alerts += len(lines)
        return "".join(lines).encode()

    def _csv(self, n: int, chunk: Scored, header: bool) -> bytes:
        table = chunk.verdicts().insert_column(0, pl.Series("row", self._rows[n] + 1 + np.arange(len(chunk))))
        if chunk.card.active_timeout is not None:
            table = table.with_columns(
                **{name: chunk.frame.get_column(name, default=None) for name in _FLOW_COLUMNS}
            )
        if len(self.sources) > 1:
            table = table.with_columns(file=pl.lit(str(self.sources[n])))
        return to_csv(table if self.every_row else table.filter("alert"), header)
