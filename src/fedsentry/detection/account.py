"""What became of a detector's input, so that a blind detector never passes for a quiet network."""

import time
from collections import Counter, defaultdict
from dataclasses import dataclass, field

from fedsentry.detection.drift import Drift, Finding
from fedsentry.errors import listing
from fedsentry.flows import Tally

# Longer than Zeek keeps an idle connection, so that any traffic at all would have given a row.
SILENT_MINUTES = 10


@dataclass
class Account:
    """Running counts over all inputs. Other threads may read them while they change."""

    tally: Tally = field(default_factory=Tally)  # of what became no row
    rows: Counter[str] = field(default_factory=Counter)  # by input
    blank_rows: Counter[str] = field(default_factory=Counter)  # of those, with none of the model's columns
    drifts: dict[str, Drift] = field(default_factory=dict)  # of the inputs that are being read
    findings: dict[str, list[Finding]] = field(default_factory=dict)  # of those that have ended
    began: float = field(default_factory=time.time)
    last_row_time: float | None = None  # by the wall clock

    def add(self, name: str, rows: int, blank_rows: int) -> None:
        """Count a chunk of the input `name`."""
        self.rows[name] += rows
        self.blank_rows[name] += blank_rows
        if rows:
            self.last_row_time = time.time()

    def end(self, name: str) -> None:
        """The input `name` has been read to its end."""
        self.findings[name] = self.drifts.pop(name).findings

    def suspect_columns(self) -> dict[Finding, list[str]]:
        """What is wrong with the model's columns, and in which inputs."""
        present = {name: drift.findings for name, drift in dict(self.drifts).items()}
        inputs = defaultdict(list)
        for name, findings in (self.findings | present).items():
            for finding in findings:
                inputs[finding].append(name)
        return inputs

    def unscored(self) -> list[str]:
        """The inputs that ended without giving a row."""
        return [name for name in list(self.findings) if not self.rows[name]]

    def warnings(self) -> list[str]:
        """A sentence for each sign that the scores cannot be trusted."""
        columns = defaultdict(list)
        for finding, inputs in self.suspect_columns().items():
            columns[listing(inputs, 3), finding.detail].append(finding.column)
        sentences = [
            f"In {inputs}, {listing(names, 50)} {'is' if len(names) == 1 else 'are'} {detail}. "
            "Attacks may be missed: check the exporter's fields and units."
            for (inputs, detail), names in columns.items()
        ]
        blank_rows = sum(list(self.blank_rows.values()))
        if blank_rows:
            sentences.append(
                f"Rows with none of the model's columns filled, whose scores mean nothing: {blank_rows:,}."
            )
        unscored = self.unscored()
        if unscored and self.last_row_time:
            sentences.append(f"Nothing was scored of {listing(unscored)}.")
        return sentences

    def notes(self) -> list[str]:
        """All that the user should know, a sentence each."""
        return [*self.tally.notes(), *(f"Warning: {each}" for each in self.warnings())]

    def silence(self) -> list[str]:
        """For live input, a sentence if no row has come for long."""
        minutes = int(time.time() - (self.last_row_time or self.began)) // 60
        if minutes < SILENT_MINUTES:
            return []
        return [f"Warning: No row has come for {minutes:,} minutes. Check that the sensor sees traffic."]

    def require_rows(self) -> None:
        """Raise an error with the cause, if nothing was scored."""
        if not self.rows.total():
            raise self.tally.nothing_in(f"Nothing was scored of {listing(self.rows)}.")
