"""The three files that pass between the operator and a site. None of them holds a secret."""

from urllib.parse import urlsplit

from fedsentry.deployment.certificates import certificate_in, fingerprint
from fedsentry.deployment.files import Record
from fedsentry.errors import FedsentryError

PORT = 8002


class Invitation(Record):
    address: str
    authority: str  # its certificate

    @property
    def fingerprint(self) -> str:
        return fingerprint(certificate_in(self.authority))


class Request(Record):
    federation: str  # its fingerprint
    request: str


class Certificate(Record):
    certificate: str


def host_and_port(address: str, port: int = PORT) -> tuple[str, int]:
    try:
        parts = urlsplit(f"//{address}")
        if parts.hostname and parts.netloc == address and not parts.username:
            return parts.hostname, port if parts.port is None else parts.port
    except ValueError:
        pass
    raise FedsentryError(f"{address!r} is no address. Write HOST or HOST:PORT, and IPv6 as [::1]:{PORT}.")
