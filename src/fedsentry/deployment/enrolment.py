"""A site's folder, and how the site gets its certificate. Its private key is made here and stays here."""

from dataclasses import dataclass
from pathlib import Path
from typing import Self

from cryptography.exceptions import InvalidSignature

from fedsentry.deployment import certificates
from fedsentry.deployment.authority import site_name
from fedsentry.deployment.files import Name, Record, make_private, save_secret
from fedsentry.deployment.papers import Certificate, Invitation, Request, host_and_port
from fedsentry.errors import FedsentryError


class Membership(Record):
    name: Name
    invitation: Invitation


@dataclass(frozen=True)
class SiteFolder:
    path: Path

    @classmethod
    def create(cls, path: Path, name: str, invitation: Invitation) -> Self:
        host_and_port(invitation.address)
        certificates.certificate_in(invitation.authority)
        membership = Membership(name=site_name(name), invitation=invitation)
        if (path / "membership.json").exists():
            raise FedsentryError(f"{path} holds a site already. For a new certificate, use `site renew`.")
        make_private(path)
        membership.save(path / "membership.json")
        return cls(path)

    @classmethod
    def at(cls, path: Path) -> Self:
        if not (path / "membership.json").is_file():
            raise FedsentryError(f"{path} holds no site. Make one with `fedsentry site request`.")
        return cls(path)

    @property
    def membership(self) -> Membership:
        return Membership.load(self.path / "membership.json")

    @property
    def identity(self) -> Path:
        return self.path / "site.pem"

    def request(self) -> Request:
        """For a new key. The one in use is kept until the new one has its certificate."""
        pending, membership = self.path / "pending.key", self.membership
        if not pending.exists():
            save_secret(pending, certificates.key_pem(certificates.new_key()))
        signed = certificates.signing_request(membership.name, certificates.read_key(pending))
        return Request(federation=membership.invitation.fingerprint, request=certificates.pem(signed))

    def install(self, approved: Certificate) -> None:
        pending, certificate = self.path / "pending.key", certificates.certificate_in(approved.certificate)
        key = certificates.read_key(pending if pending.exists() else self.identity)
        try:
            certificate.verify_directly_issued_by(
                certificates.certificate_in(self.membership.invitation.authority)
            )
        except (ValueError, TypeError, InvalidSignature):
            raise FedsentryError(
                "The certificate is from another federation. Ask the operator who invited this site."
            ) from None
        if certificate.public_key() != key.public_key():
            raise FedsentryError(
                "The certificate does not answer this site's latest request. Ask the operator to approve it."
            )
        save_secret(self.identity, certificates.key_pem(key) + certificates.pem(certificate).encode())
        pending.unlink(missing_ok=True)
