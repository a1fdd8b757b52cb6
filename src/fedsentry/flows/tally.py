"""An account of the input that did not become a flow."""

from collections import Counter
from dataclasses import dataclass, field

from fedsentry.errors import FedsentryError, listing


@dataclass
class Tally:
    """Running counts, up to date at every chunk. One tally may serve several inputs."""

    packets: int = 0
    """Packets read, skipped ones included."""
    skipped: Counter[str] = field(default_factory=Counter)
    """Packets that are in no flow, by reason."""
    cut_off: list[str] = field(default_factory=list)
    """Names of the inputs that end in the middle of a record."""
    damaged: list[str] = field(default_factory=list)
    """Names of the captures that could not be read to their end."""
    bad_lines: int = 0
    first_bad_line: str = ""
    left_out: Counter[str] = field(default_factory=Counter)
    """Sound lines that are no rows, by cause. A cause is a fixed phrase, since it labels a metric."""
    passed_over: dict[str, str] = field(default_factory=dict)
    """Files in a folder or an archive that were not read, each with the reason."""
    dropped: int = 0
    """Packets that the capture program lost before they got here."""
    one_sided: list[str] = field(default_factory=list)
    """Names of the inputs that seem to show only one direction of each connection."""
    other_fields: set[str] = field(default_factory=set)
    """Fields that somebody added to Zeek's log, and that the flow table has not."""
    label_notes: list[str] = field(default_factory=list)
    """What the user should know about how the flows were labelled, a sentence each."""
    ended_early: int = 0
    """Connections closed to keep the flow table within its limit."""

    def nothing_in(self, finding: str) -> FedsentryError:
        """The error for inputs that gave no row: the sentence `finding`, and then the causes."""
        causes = self.notes() or ["It holds no rows. Check that the sensor or exporter sees traffic."]
        return FedsentryError(" ".join([finding, *causes]))

    def notes(self) -> list[str]:
        """Say, a sentence each, what the user should know."""
        notes = []
        if self.skipped:
            reasons = "; ".join(f"{count:,} {reason}" for reason, count in sorted(self.skipped.items()))
            notes.append(f"Skipped {self.skipped.total():,} of {self.packets:,} packets: {reasons}.")
        notes += [f"{name} is cut off; its whole records were read." for name in self.cut_off]
        notes += [
            f"{name} is damaged; only the packets before the damage were read." for name in self.damaged
        ]
        if self.bad_lines:
            lines = "line" if self.bad_lines == 1 else "lines"
            notes.append(f"Skipped {self.bad_lines:,} bad {lines}; the first is {self.first_bad_line}.")
        notes += [f"Left out {count:,} {cause}." for cause, count in sorted(self.left_out.items())]
        for reason in dict.fromkeys(self.passed_over.values()):
            names = [name for name, why in self.passed_over.items() if why == reason]
            notes.append(f"Passed over {listing(names)}: {reason}.")
        if self.dropped:
            notes.append(f"The capture program dropped {self.dropped:,} packets, which were not scored.")
        notes += [
            f"{name} looks one-sided: its connections show one direction only. "
            "Scores on it are unreliable; mirror both directions."
            for name in self.one_sided
        ]
        if self.other_fields:
            notes.append(f"Fields of Zeek's log that were left out: {', '.join(sorted(self.other_fields))}.")
        if self.ended_early:
            notes.append(f"Connections ended early because too many were open at once: {self.ended_early:,}.")
        return notes + self.label_notes
