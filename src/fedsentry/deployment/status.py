"""What the coordinator is doing, as its folder tells."""

from typing import Any

from fedsentry.deployment.authority import Authority
from fedsentry.deployment.files import Record, is_served
from fedsentry.deployment.jobs import Jobs, Submission
from fedsentry.traffic.labels import in_order

FILE = "presence.json"


class Presence(Record):
    listening: str
    connected: dict[str, str]  # each site, and why it takes no part


def status_of(authority: Authority) -> dict[str, Any]:
    running = is_served(authority.path) and (authority.path / FILE).exists()
    presence = Presence.load(authority.path / FILE) if running else Presence(listening="", connected={})
    members, jobs, sites = authority.members(), Jobs(authority.path), {}
    for name in in_order(members):
        ends = max(members[name].certificates.values(), default=None)
        sites[name] = {
            "state": "revoked" if not ends else "connected" if name in presence.connected else "away",
            "approved_rows": members[name].rows,
            "certificate_ends": ends.date().isoformat() if ends else None,
            "trouble": presence.connected.get(name, ""),
        }
    runs = {job.run: _run(jobs, job) for job in jobs.all()}
    return {"running": running, "listening": presence.listening, "sites": sites, "runs": runs}


def _run(jobs: Jobs, job: Submission) -> dict[str, Any]:
    folder = jobs.folder(job.run)
    latest, running = {event.get("event"): event for event in folder.events()}, folder.running
    phase = latest.get("phase", {}) if running or job.state == "failed" else {}
    return {
        "state": "running" if running else job.state,
        "phase": phase.get("phase"),
        "finished_rounds": latest.get("round", {}).get("round", 0),
        "rounds": job.settings["rounds"],
        "waiting_for": phase.get("waiting_for", []),
        "message": job.error or phase.get("message", ""),
        "undelivered": list(job.undelivered),
        "folder": str(folder.path),
    }
