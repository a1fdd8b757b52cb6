"""An account of the input that did not become a flow."""

from collections import Counter
from dataclasses import dataclass, field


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
    other_events: int = 0
    """Suricata events that are not flows."""
    other_fields: set[str] = field(default_factory=set)
    """Fields that somebody added to Zeek's log, and that the flow table has not."""
    ended_early: int = 0
    """Connections closed to keep the flow table within its limit."""

    def notes(self) -> list[str]:
        """Say, a sentence each, what the user should know."""
        notes = []
        if self.skipped:
            reasons = ", ".join(f"{count:,} {reason}" for reason, count in sorted(self.skipped.items()))
            notes.append(f"Skipped {self.skipped.total():,} of {self.packets:,} packets: {reasons}.")
        notes += [f"{name} is cut off; its whole records were read." for name in self.cut_off]
        notes += [
            f"{name} is damaged; only the packets before the damage were read." for name in self.damaged
        ]
        if self.bad_lines:
            lines = "line" if self.bad_lines == 1 else "lines"
            notes.append(f"Skipped {self.bad_lines:,} bad {lines}; the first is {self.first_bad_line}.")
        if self.other_events:
            notes.append(f"Suricata events that are not flows, and were left out: {self.other_events:,}.")
        if self.other_fields:
            notes.append(f"Fields of Zeek's log that were left out: {', '.join(sorted(self.other_fields))}.")
        if self.ended_early:
            notes.append(f"Connections ended early because too many were open at once: {self.ended_early:,}.")
        return notes
