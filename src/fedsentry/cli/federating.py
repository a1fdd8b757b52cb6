"""`federation`, `coordinator` and `site`."""

import logging
import signal
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from fedsentry.cli.app import Config, Data, Json, app, with_settings
from fedsentry.errors import FedsentryError, listing

if TYPE_CHECKING:
    from fedsentry.deployment.authority import Authority
    from fedsentry.deployment.enrolment import SiteFolder


def _group(name: str, help_: str) -> typer.Typer:
    group = typer.Typer(no_args_is_help=True, rich_markup_mode=None, help=help_)
    app.add_typer(group, name=name)
    return group


federation = _group("federation", "Create a federation, and say who belongs to it.")
coordinator = _group("coordinator", "Run a federation's coordinator, and give it jobs.")
site = _group("site", "Join a federation with your own data.")

FederationFolder = Annotated[Path, typer.Argument(metavar="FEDERATION", help="the federation's folder")]
OwnFolder = Annotated[Path, typer.Argument(metavar="SITE", help="the site's folder")]
Member = Annotated[str, typer.Argument(metavar="NAME", help="the site's name")]
Run = Annotated[str, typer.Argument(metavar="RUN", help="the run's name")]
Once = Annotated[bool, typer.Option("--once", help="exit when one run has ended")]
Models = Annotated[
    list[str] | None,
    typer.Option(
        "--allow-model", metavar="MODULE:FACTORY", help="an own model that a job may name (repeatable)"
    ),
]
Deadline = Annotated[float | None, typer.Option(metavar="SECONDS", help="a site's time to answer in")]
Quorum = Annotated[float | None, typer.Option(metavar="SHARE", help="of the asked sites, that a round needs")]
_MOST_ROWS = 10**12


@federation.command()
def create(
    folder: FederationFolder,
    address: Annotated[str, typer.Option(metavar="HOST[:PORT]", help="where sites reach the coordinator")],
) -> None:
    """Make a federation's keys, and the invitation for its sites."""
    from fedsentry.deployment.authority import Authority

    authority = Authority.create(folder, address)
    _say(f"Send {authority.invitation_file} to each site.")
    _say(f"The federation's fingerprint is {authority.invitation.fingerprint}.")


@federation.command()
def approve(
    folder: FederationFolder,
    request: Annotated[Path, typer.Argument(metavar="REQUEST", help="the file that the site sent")],
    rows: Annotated[
        int | None, typer.Option(metavar="N", min=1, max=_MOST_ROWS, help="the most rows that it counts for")
    ] = None,
    renew: Annotated[bool, typer.Option("--renew", help="the site is a member already")] = False,
    days: Annotated[int, typer.Option(metavar="N", min=1, max=3650, help="the certificate's life")] = 365,
) -> None:
    """Admit a site, and write its certificate."""
    from fedsentry.deployment import certificates
    from fedsentry.deployment.papers import Request

    approved = _authority(folder).approve(Request.load(request), rows, renew, days)
    certificate = certificates.certificate_in(approved.certificate)
    name = certificates.name_in(certificate)
    approved.save(path := folder / "certificates" / f"{name}.json")
    _say(f"Approved {name}, whose fingerprint is {certificates.fingerprint(certificate)}.")
    _say(f"If the site confirms that, send it {path}. If not, revoke it.")


@federation.command()
def revoke(folder: FederationFolder, name: Member) -> None:
    """End all of a site's certificates. A running coordinator hangs up on it at once."""
    _authority(folder).revoke(name)
    _say(f"Revoked {name}.")


@federation.command()
def limit(
    folder: FederationFolder,
    name: Member,
    rows: Annotated[int, typer.Argument(metavar="ROWS", min=1, max=_MOST_ROWS)],
) -> None:
    """Change the most rows that a site counts for."""
    _authority(folder).limit(name, rows)
    _say(f"{name} counts for {rows:,} rows at most.")


@federation.command("renew")
def renew_coordinator(folder: FederationFolder) -> None:
    """Give the coordinator a new key and certificate. The sites need do nothing."""
    _authority(folder).renew()
    _say("Renewed. Restart the coordinator; a run in progress goes on.")


@coordinator.command("start")
def start_coordinator(
    folder: FederationFolder,
    listen: Annotated[
        str | None, typer.Option(metavar="HOST[:PORT]", help="0.0.0.0 for all interfaces [default: loopback]")
    ] = None,
    metrics: Annotated[
        int | None, typer.Option(metavar="PORT", min=1, max=65_535, help="serve Prometheus on loopback")
    ] = None,
    models: Models = None,
    once: Once = False,
) -> None:
    """Listen for sites and run the submitted jobs, starting with one that was interrupted."""
    authority = _authority(folder)
    _as_a_service()
    from fedsentry.deployment.service import serve_federation

    serve_federation(authority, listen, models or [], once, metrics)


@coordinator.command()
@with_settings
def submit(
    folder: FederationFolder,
    run: Run,
    config: Config = None,
    answer_within: Annotated[
        float | None, typer.Option("--deadline", metavar="SECONDS", help="a site's time to answer in")
    ] = None,
    share_needed: Annotated[
        float | None, typer.Option("--quorum", metavar="SHARE", help="of the asked sites, that a round needs")
    ] = None,
    **settings: Any,
) -> None:
    """Queue a job. It takes the settings of `train`, except those about data."""
    from fedsentry.deployment.jobs import Jobs
    from fedsentry.runs.config import read_config

    jobs, given = Jobs(_authority(folder).path), _given(deadline=answer_within, quorum=share_needed)
    jobs.submit(run, settings | given, read_config(config) if config else {})
    _say(f"Queued {run}. It will be in {jobs.folder(run).path}.")


@coordinator.command()
def status(folder: FederationFolder, as_json: Json = False) -> None:
    """Show the sites, and each run's phase and whom it waits for."""
    from fedsentry.cli import terminal
    from fedsentry.deployment.status import status_of

    found = status_of(_authority(folder))
    if as_json:
        terminal.show_json(found)
        return
    _say(f"The coordinator listens on {found['listening']}." if found["running"] else "No coordinator runs.")
    sites = [
        (name, each["state"], each["trouble"], each["certificate_ends"], each["approved_rows"])
        for name, each in found["sites"].items()
    ]
    terminal.show_table("Sites", ("site", "state", "trouble", "certificate ends", "approved rows"), sites, 4)
    runs = [
        (
            *(name, each["state"], each["phase"], listing(each["waiting_for"]), each["message"]),
            f"{each['finished_rounds']}/{each['rounds']}",
        )
        for name, each in found["runs"].items()
    ]
    terminal.show_table("Runs", ("run", "state", "phase", "waiting for", "note", "rounds"), runs, 5)


@coordinator.command()
def stop(
    folder: FederationFolder,
    run: Annotated[str | None, typer.Argument(metavar="[RUN]", help="[default: the one in progress]")] = None,
) -> None:
    """End a run after the round that it is in. The sites get the model as it then is."""
    from fedsentry.deployment.jobs import Jobs

    _say(f"Stopping {Jobs(_authority(folder).path).stop(run)}.")


@coordinator.command()
def resume(folder: FederationFolder, run: Run, deadline: Deadline = None, quorum: Quorum = None) -> None:
    """Go on with a stopped or failed run, from its last finished round."""
    from fedsentry.deployment.jobs import Jobs

    Jobs(_authority(folder).path).resume(run, _given(deadline=deadline, quorum=quorum))
    _say(f"Queued {run} again.")


@site.command()
def request(
    folder: OwnFolder,
    invitation: Annotated[Path, typer.Option(metavar="FILE", help="the file that the operator sent")],
    name: Annotated[str, typer.Option("--name", metavar="NAME", help="what the federation calls this site")],
) -> None:
    """Make the site's private key, and a request to join."""
    from fedsentry.deployment.enrolment import SiteFolder
    from fedsentry.deployment.papers import Invitation

    _write_request(SiteFolder.create(folder, name, Invitation.load(invitation)))


@site.command("renew")
def renew_site(folder: OwnFolder) -> None:
    """Make a new key, and a request for its certificate. The old one works meanwhile."""
    _write_request(_site(folder))


@site.command()
def install(
    folder: OwnFolder,
    certificate: Annotated[Path, typer.Argument(metavar="CERTIFICATE", help="the operator's answer")],
) -> None:
    """Take the operator's certificate into use."""
    from fedsentry.deployment.papers import Certificate

    _site(folder).install(Certificate.load(certificate))
    _say(f"Installed. Start the site with: fedsentry site start {folder} DATA...")


@site.command("start")
def start_site(
    folder: OwnFolder,
    data: Data = None,
    config: Annotated[
        Path | None, typer.Option(metavar="FILE.toml", help="the site's settings [default: SITE/site.toml]")
    ] = None,
    label: Annotated[str | None, typer.Option(metavar="COLUMN", help="the label column")] = None,
    label_by_name: Annotated[
        bool,
        typer.Option("--label-by-name", help="take files' names as labels, and tell them to all members"),
    ] = False,
    no_header: Annotated[
        bool, typer.Option("--no-header", help="tables have no header; their columns are named 1, 2, ...")
    ] = False,
    benign: Annotated[list[str] | None, typer.Option(metavar="VALUE", help="normal traffic's label")] = None,
    drop: Annotated[list[str] | None, typer.Option(metavar="COLUMN", help="a column never to use")] = None,
    keep: Annotated[list[str] | None, typer.Option(metavar="COLUMN", help="an identifier to release")] = None,
    rules: Annotated[str | None, typer.Option(metavar="FILE.toml", help="rules that label flows")] = None,
    models: Models = None,
    share_scores: Annotated[
        bool, typer.Option("--share-scores", help="let a report for all members show this site")
    ] = False,
    max_epsilon: Annotated[
        float | None, typer.Option(metavar="E", help="take only private jobs, up to this ε in all")
    ] = None,
    address: Annotated[
        str | None, typer.Option("--coordinator", metavar="HOST[:PORT]", help="[default: the invitation's]")
    ] = None,
    once: Once = False,
) -> None:
    """Dial the coordinator, and take part in its jobs with this data."""
    own_folder = _site(folder)
    _as_a_service()
    from fedsentry.deployment.agent import serve_site
    from fedsentry.deployment.policy import SiteSettings

    given = _given(data=data or None, label=label, benign=benign, drop=drop, keep=keep, rules=rules)
    given |= _given(
        models=models, shares_scores=share_scores or None, coordinator=address, max_epsilon=max_epsilon
    )
    given |= _given(label_by_name=label_by_name or None, header=False if no_header else None)
    default = folder / "site.toml"
    own = SiteSettings.read(config or (default if default.exists() else None), given)
    if not own.data:
        raise FedsentryError(
            f"No data was given. Name it after the site's folder, or as `data` in {default}."
        )
    serve_site(own_folder, own, once)


def _authority(folder: Path) -> "Authority":
    from fedsentry.deployment.authority import Authority

    return Authority.at(folder)


def _site(folder: Path) -> "SiteFolder":
    from fedsentry.deployment.enrolment import SiteFolder

    return SiteFolder.at(folder)


def _write_request(folder: "SiteFolder") -> None:
    from fedsentry.deployment import certificates

    made = folder.request()
    made.save(path := folder.path / "request.json")
    _say(f"Send {path} to the operator, and compare these fingerprints by telephone.")
    _say(f"The federation's is {made.federation}.")
    _say(f"This site's is {certificates.fingerprint(certificates.request_in(made.request)[0])}.")


def _given(**options: object) -> dict[str, Any]:
    return {name: value for name, value in options.items() if value is not None}


def _say(text: str) -> None:
    from fedsentry.cli.terminal import say

    say(text)


class _Printable(logging.Formatter):
    """Much of what is logged was written by another party."""

    def formatMessage(self, record: logging.LogRecord) -> str:  # noqa: N802
        from fedsentry.cli.terminal import printable

        return printable(super().formatMessage(record)).rstrip()


def _as_a_service() -> None:
    """Log to standard error, and hang up properly when told to end."""
    handler, logger = logging.StreamHandler(), logging.getLogger("fedsentry")
    handler.setFormatter(_Printable("%(asctime)s %(message)s", "%Y-%m-%d %H:%M:%S"))
    logger.addHandler(handler)
    logger.setLevel(logging.INFO)
    logger.propagate = False
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(0))
