"""`fedsentry detect`: inputs, stored or live, to lines of EVE or CSV."""

import json
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from queue import Empty, Queue
from threading import Event, Thread

import numpy as np
import polars as pl

from fedsentry.detection.alerts import Alerts, require_benign
from fedsentry.detection.detector import Detector
from fedsentry.detection.endpoints import ENDS
from fedsentry.detection.eve import Alert
from fedsentry.detection.scoring import Scan, Scored
from fedsentry.runs.counts import DetectionCounts
from fedsentry.runs.spreadsheet import to_csv
from fedsentry.traffic.sources import Source

_FLOW_COLUMNS = ("ts", "uid", *ENDS, "proto")
_IDLE_SECONDS = 1.0
_SECONDS_TO_END = 5.0
_to_json = json.JSONEncoder(separators=(",", ":"), check_circular=False).encode
# An input's place among the sources, and its next chunk, the error that ended it, or None at its end.
_Arrival = tuple[int, Scored | BaseException | None]


class Watch:
    """Bad lines are counted and passed over.

    Setting `stop` ends the inputs, and what was read is still scored.
    """

    def __init__(self, detector: Detector, as_csv: bool, every_row: bool, header: bool = True) -> None:
        """`header` is false for tables that have none."""
        if not (as_csv and every_row):
            require_benign(detector.card)
        self.as_csv = as_csv
        self.every_row = every_row
        self.stop = Event()
        self.scan = Scan(detector.card, detector.model, header=header, strict=False, stop=self.stop)
        self.account = self.scan.account
        self._rows: Counter[int] = Counter()
        self._flagged: Counter[str] = Counter()
        self._alerts = 0

    def counts(self) -> DetectionCounts:
        """The counts so far. Another thread may ask."""
        account = self.account
        tally = account.tally
        return DetectionCounts(
            rows=sum(list(self._rows.values())),
            flagged=dict(self._flagged),
            alerts=self._alerts,
            blank_rows=sum(list(account.blank_rows.values())),
            bad_lines=tally.bad_lines,
            left_out_lines=dict(tally.left_out),
            skipped_packets=dict(tally.skipped),
            dropped_packets=tally.dropped,
            unread_files=len({*tally.passed_over, *tally.damaged, *account.unscored()}),
            one_sided_inputs=len(tally.one_sided),
            suspect_columns=[(each.column, each.problem) for each in account.suspect_columns()],
            last_row_time=account.last_row_time,
        )

    def output(
        self, sources: Sequence[Source], together: bool = False, header: bool = True
    ) -> Iterator[bytes]:
        """Whole lines, as soon as they are known. Inputs are read one after another, or all `together`.

        It is an error if they end with nothing scored. `header` says whether CSV needs its first line.
        """
        alerts = [Alerts(not self.every_row) for _ in sources]
        for n, chunk in self._arrivals(sources, together):
            if n is None:
                yield self._eve(alert for each in alerts for alert in each.overdue())
            elif chunk is None:
                yield self._eve(alerts[n].flush())
            elif not len(chunk):
                yield b""
            elif self.as_csv:
                rows_before = self._count(n, chunk)
                yield self._csv(chunk, rows_before, str(sources[n]) if len(sources) > 1 else None, header)
                header = False
            else:
                self._count(n, chunk)
                yield self._eve(alerts[n].add(chunk))
        self.account.require_rows()

    def _count(self, n: int, chunk: Scored) -> int:
        """Count a chunk of the input `n`, and return the rows that came before it."""
        self._rows[n] += len(chunk)
        if chunk.card.benign:
            self._flagged.update(dict(chunk.attacks(np.flatnonzero(chunk.flagged)).value_counts().rows()))
        return self._rows[n] - len(chunk)

    def _arrivals(
        self, sources: Sequence[Source], together: bool
    ) -> Iterator[tuple[int | None, Scored | None]]:
        """Threads read ahead while the model runs. (None, None) marks a second of silence."""
        queue: Queue[_Arrival] = Queue(maxsize=1)
        numbered = list(enumerate(sources))
        for some in [[each] for each in numbered] if together else [numbered]:
            Thread(target=self._read, args=(some, queue), daemon=True).start()
        left = len(sources)
        waited = 0.0
        while left:
            try:
                n, arrival = queue.get(timeout=_IDLE_SECONDS)
            except Empty:
                waited += _IDLE_SECONDS * self.stop.is_set()
                if waited > _SECONDS_TO_END:
                    # A pipe that has never given a byte cannot be woken.
                    yield from ((n, None) for n, _ in numbered)
                    return
                yield None, None
                continue
            if isinstance(arrival, BaseException):
                raise arrival
            left -= arrival is None
            yield n, arrival

    def _read(self, sources: Iterable[tuple[int, Source]], queue: Queue[_Arrival]) -> None:
        for n, source in sources:
            try:
                for chunk in self.scan.chunks(source):
                    queue.put((n, chunk))
            except BaseException as error:
                queue.put((n, None if self.stop.is_set() else error))
            else:
                queue.put((n, None))

    def _eve(self, alerts: Iterable[Alert]) -> bytes:
        lines = [_to_json(alert) + "\n" for alert in alerts]
        self._alerts += len(lines)
        return "".join(lines).encode()

    def _csv(self, chunk: Scored, rows_before: int, file: str | None, header: bool) -> bytes:
        table = chunk.verdicts().insert_column(0, pl.Series("row", rows_before + 1 + np.arange(len(chunk))))
        if chunk.card.active_timeout is not None:
            table = table.with_columns(
                **{name: chunk.frame.get_column(name, default=None) for name in _FLOW_COLUMNS}
            )
        if file is not None:
            table = table.with_columns(file=pl.lit(file))
        return to_csv(table if self.every_row else table.filter("alert"), header)
