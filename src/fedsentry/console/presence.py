"""Who is connected, late or gone."""

from typing import Literal

from fedsentry.report.run import Run

Presence = Literal["connected", "late", "gone", "expected"]
# Where the run does not say who is connected, a site that missed this many rounds on end is gone.
_SILENT_ROUNDS = 3


def presence(run: Run) -> dict[str, Presence]:
    """Of a run that has ended, as things stood at its last round."""
    history, phase = run.history, run.status.phase
    connected = set(phase.connected) if run.status.live and phase and phase.connected is not None else None
    absent, late = history.had("absent"), history.had("absent", "late")
    seen = history.had("accepted", "flagged", "rejected", "late").sum(axis=1)
    found: dict[str, Presence] = {}
    for n, name in enumerate(history.sites):
        if connected is not None and name not in connected:
            found[name] = "gone" if seen[n] else "expected"
        elif connected is None and absent[n, -_SILENT_ROUNDS:].sum() == _SILENT_ROUNDS:
            found[name] = "gone"
        else:
            found[name] = "late" if late[n, -1:].any() else "connected"
    return found
