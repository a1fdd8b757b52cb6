"""The operator's folder: the federation's authority, and who belongs to it."""

from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from typing import Self

from cryptography import x509
from pydantic import AwareDatetime, Field

from fedsentry.deployment import certificates
from fedsentry.deployment.certificates import COORDINATOR, DAYS
from fedsentry.deployment.files import Name, Record, checked_name, editing, make_private, save_secret
from fedsentry.deployment.papers import Certificate, Invitation, Request, host_and_port
from fedsentry.errors import FedsentryError, suggestion


class Member(Record):
    rows: int = Field(ge=1)  # the most that its word counts for
    # When each of its certificates ends, by serial number in hex. A revoked member has none.
    certificates: dict[str, AwareDatetime]

    def holds(self, serial: int) -> bool:
        return f"{serial:x}" in self.certificates and self.certificates[f"{serial:x}"] > datetime.now(UTC)


class MemberList(Record):
    members: dict[Name, Member]


@dataclass(frozen=True)
class Authority:
    path: Path

    @classmethod
    def create(cls, path: Path, address: str) -> Self:
        host_and_port(address)
        if path.exists() and (not path.is_dir() or any(path.iterdir())):
            raise FedsentryError(f"{path} exists and is not an empty folder. Choose another.")
        make_private(path)
        key, authority = certificates.new_key(), cls(path)
        save_secret(path / "authority.key", certificates.key_pem(key))
        root = certificates.pem(certificates.new_authority(key))
        Invitation(address=address, authority=root).save(authority.invitation_file)
        MemberList(members={}).save(path / "members.json")
        authority.renew()
        return authority

    @classmethod
    def at(cls, path: Path) -> Self:
        if not (path / "members.json").is_file():
            raise FedsentryError(f"{path} holds no federation. Make one with `fedsentry federation create`.")
        return cls(path)

    @property
    def invitation_file(self) -> Path:
        return self.path / "invitation.json"

    @property
    def invitation(self) -> Invitation:
        return Invitation.load(self.invitation_file)

    @property
    def identity(self) -> Path:
        return self.path / "coordinator.pem"

    def members(self) -> dict[str, Member]:
        return MemberList.load(self.path / "members.json").members

    def members_version(self) -> object:
        """Changes when the members do."""
        found = (self.path / "members.json").stat()
        return found.st_ino, found.st_mtime_ns, found.st_size

    def renew(self) -> None:
        """Give the coordinator a new key and certificate."""
        key = certificates.new_key()
        certificate = certificates.pem(self._issue(COORDINATOR, key.public_key(), DAYS))
        save_secret(self.identity, certificates.key_pem(key) + certificate.encode())

    def approve(
        self, request: Request, rows: int | None, renewal: bool = False, days: int = DAYS
    ) -> Certificate:
        if request.federation != self.invitation.fingerprint:
            raise FedsentryError(
                f"The request is for another federation. Send the site {self.invitation_file}."
            )
        signed, key = certificates.request_in(request.request)
        name = site_name(certificates.name_in(signed))
        with editing(self.path):
            members = self.members()
            known = members.get(name)
            if known and known.certificates and not renewal:
                raise FedsentryError(
                    f"{name} is a member already. If this request is really theirs, pass --renew."
                )
            if not (rows := rows or (known.rows if known else None)):
                raise FedsentryError(
                    f"Say with --rows how many rows {name} holds at most. No claim of more will count."
                )
            issued = self._issue(name, key, days)
            # The one in use stays good, so that the site works on until it has installed this one.
            held = known.certificates if known else {}
            held = held | {f"{issued.serial_number:x}": issued.not_valid_after_utc}
            self._save(members | {name: Member(rows=rows, certificates=held)})
        return Certificate(certificate=certificates.pem(issued))

    def revoke(self, name: str) -> None:
        self._amend(name, certificates={})

    def limit(self, name: str, rows: int) -> None:
        self._amend(name, rows=rows)

    def _amend(self, name: str, **changes: object) -> None:
        with editing(self.path):
            members = self.members()
            if name not in members:
                hint = suggestion(name, members) if members else "Approve a site's request first."
                raise FedsentryError(f"There is no member {name!r}. {hint}")
            self._save(members | {name: members[name].model_copy(update=changes)})

    def _save(self, members: dict[str, Member]) -> None:
        MemberList(members=members).save(self.path / "members.json")

    def _issue(self, name: str, public: certificates.PublicKey, days: int) -> x509.Certificate:
        root = certificates.certificate_in(self.invitation.authority)
        return certificates.issue(
            name, public, root, certificates.read_key(self.path / "authority.key"), days
        )


def site_name(name: str) -> str:
    if name.casefold() == COORDINATOR:
        raise FedsentryError(f"A site cannot be called {name}. Choose another name.")
    return checked_name(name, "site")
