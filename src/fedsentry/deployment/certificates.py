"""Keys, signing requests and certificates, and the TLS that rests on them."""

import hashlib
import logging
import ssl
from datetime import UTC, datetime, timedelta
from pathlib import Path

from cryptography import x509
from cryptography.exceptions import UnsupportedAlgorithm
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.x509.oid import ExtendedKeyUsageOID, NameOID

from fedsentry.errors import FedsentryError

log = logging.getLogger(__name__)
# Sites check this name rather than a host's, so the coordinator can move. No site is ever issued it.
COORDINATOR = "coordinator"
DAYS, _AUTHORITY_DAYS, _WARNING_DAYS = 365, 3650, 30
_CLOCK_SKEW = timedelta(days=1)
_PEM = serialization.Encoding.PEM

Key = ec.EllipticCurvePrivateKey
PublicKey = ec.EllipticCurvePublicKey


def new_key() -> Key:
    return ec.generate_private_key(ec.SECP256R1())


def key_pem(key: Key) -> bytes:
    return key.private_bytes(_PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())


def read_key(path: Path) -> Key:
    try:
        key = serialization.load_pem_private_key(path.read_bytes(), None)
    except (OSError, ValueError, TypeError):
        key = None
    if not isinstance(key, Key):
        raise FedsentryError(f"Cannot read the private key in {path}. Put it back, or restore a copy.")
    return key


def pem(signed: x509.Certificate | x509.CertificateSigningRequest) -> str:
    return signed.public_bytes(_PEM).decode()


def certificate_in(text: str) -> x509.Certificate:
    try:
        return x509.load_pem_x509_certificate(text.encode())
    except ValueError:
        raise FedsentryError("The file's certificate is damaged. Ask for another copy.") from None


def fingerprint(signed: x509.Certificate | x509.CertificateSigningRequest) -> str:
    """Of the public key, short enough to read out on the telephone."""
    key = signed.public_key().public_bytes(
        serialization.Encoding.DER, serialization.PublicFormat.SubjectPublicKeyInfo
    )
    return hashlib.sha256(key).digest()[:16].hex("-", 2)


def name_in(signed: x509.Certificate | x509.CertificateSigningRequest) -> str:
    return "".join(str(each.value) for each in signed.subject.get_attributes_for_oid(NameOID.COMMON_NAME))


def signing_request(name: str, key: Key) -> x509.CertificateSigningRequest:
    return x509.CertificateSigningRequestBuilder().subject_name(_subject(name)).sign(key, hashes.SHA256())


def request_in(text: str) -> tuple[x509.CertificateSigningRequest, PublicKey]:
    try:
        request = x509.load_pem_x509_csr(text.encode())
        if request.is_signature_valid and isinstance(key := request.public_key(), PublicKey):
            return request, key
    except (ValueError, UnsupportedAlgorithm):
        pass
    raise FedsentryError("The request is damaged or was altered. Ask the site for another.")


def new_authority(key: Key) -> x509.Certificate:
    name = _subject("fedsentry federation")
    signs = x509.KeyUsage(False, False, False, False, False, True, True, False, False)
    return (
        _builder(name, key.public_key(), name, _AUTHORITY_DAYS)
        .add_extension(x509.BasicConstraints(ca=True, path_length=0), critical=True)
        .add_extension(signs, critical=True)
        .sign(key, hashes.SHA256())
    )


def issue(name: str, public: PublicKey, authority: x509.Certificate, key: Key, days: int) -> x509.Certificate:
    """A site's certificate can only dial, and the coordinator's can only answer."""
    usage = ExtendedKeyUsageOID.SERVER_AUTH if name == COORDINATOR else ExtendedKeyUsageOID.CLIENT_AUTH
    return (
        _builder(_subject(name), public, authority.subject, days)
        .add_extension(x509.BasicConstraints(ca=False, path_length=None), critical=True)
        .add_extension(x509.ExtendedKeyUsage([usage]), critical=True)
        .add_extension(x509.SubjectAlternativeName([x509.DNSName(name)]), critical=False)
        .add_extension(x509.AuthorityKeyIdentifier.from_issuer_public_key(key.public_key()), critical=False)
        .sign(key, hashes.SHA256())
    )


def check_life(identity: Path, remedy: str) -> None:
    """`identity` holds a private key and its certificate."""
    left = certificate_in(identity.read_text(errors="replace")).not_valid_after_utc - datetime.now(UTC)
    if left.days < 0:
        raise FedsentryError(f"The certificate in {identity} has expired. Run `{remedy}`.")
    if left.days < _WARNING_DAYS:
        log.warning("The certificate in %s ends in %d days. Run `%s`.", identity, left.days, remedy)


def tls(identity: Path, authority: str, listening: bool) -> ssl.SSLContext:
    """TLS 1.3 in which both sides show a certificate, and only the federation's authority counts."""
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER if listening else ssl.PROTOCOL_TLS_CLIENT)
    context.minimum_version, context.verify_mode = ssl.TLSVersion.TLSv1_3, ssl.CERT_REQUIRED
    try:
        context.load_verify_locations(cadata=authority)
        context.load_cert_chain(identity)
    except OSError:
        raise FedsentryError(f"Cannot use the key and certificate in {identity}. Renew them.") from None
    return context


def _subject(name: str) -> x509.Name:
    return x509.Name([x509.NameAttribute(NameOID.COMMON_NAME, name)])


def _builder(subject: x509.Name, public: PublicKey, issuer: x509.Name, days: int) -> x509.CertificateBuilder:
    now = datetime.now(UTC)
    return x509.CertificateBuilder(
        issuer, subject, public, x509.random_serial_number(), now - _CLOCK_SKEW, now + timedelta(days=days)
    ).add_extension(x509.SubjectKeyIdentifier.from_public_key(public), critical=False)
