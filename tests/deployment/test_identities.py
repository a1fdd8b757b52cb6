import socket
import ssl
import stat

import pytest

from fedsentry.deployment import certificates
from fedsentry.deployment.authority import Authority
from fedsentry.deployment.enrolment import SiteFolder
from fedsentry.deployment.papers import Certificate, Invitation, Request, host_and_port
from fedsentry.deployment.switchboard import Switchboard
from fedsentry.errors import FedsentryError


def greeting(board, identity):
    """What the coordinator says to a caller: + to a member, and anything else before it hangs up."""
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.load_verify_locations(cadata=board.authority.invitation.authority)
    if identity:
        context.load_cert_chain(identity)
    with socket.create_connection(board.address, timeout=20) as plain:
        try:
            with context.wrap_socket(plain, server_hostname="coordinator") as secure:
                return secure.recv(1)
        except (ssl.SSLError, ConnectionError):
            return b""


def test_only_a_current_certificate_of_this_federation_is_admitted(threaded, tmp_path):
    member, other = threaded.enrol("a"), Authority.create(tmp_path / "other", "127.0.0.1")
    stranger = SiteFolder.create(tmp_path / "stranger", "a", other.invitation)
    stranger.install(other.approve(stranger.request(), 10))
    expired = SiteFolder.create(tmp_path / "late", "late", threaded.authority.invitation)
    expired.install(threaded.authority.approve(expired.request(), 10, days=-0.5))
    # A caller that never speaks must not hold up the others.
    with socket.create_connection(threaded.board.address):
        assert greeting(threaded.board, member.identity) == b"+"
    for identity in (None, stranger.identity, expired.identity, threaded.authority.identity):
        assert greeting(threaded.board, identity) == b""
    with pytest.raises(FedsentryError, match="expired"):
        certificates.check_life(expired.identity, "renew")
    threaded.authority.revoke("a")
    assert greeting(threaded.board, member.identity) == b"-"


def test_a_site_refuses_another_member_that_poses_as_the_coordinator(threaded, caplog):
    threaded.authority.identity.write_bytes(threaded.enrol("b").identity.read_bytes())
    with Switchboard(threaded.authority, ("127.0.0.1", 0)) as threaded.board:
        threaded.join("a")
        threaded.until(lambda: "does not prove to be this federation's coordinator" in caplog.text)
        assert not threaded.board.callers


def test_revoking_hangs_up_on_a_site_and_tells_it(threaded):
    threaded.join("a")
    threaded.until(lambda: "a" in threaded.board.callers)
    threaded.authority.revoke("a")
    assert "revoked" in threaded.until(lambda: threaded.endings.get("a"))
    assert not threaded.board.callers


def test_a_renewal_overlaps_and_a_revoked_key_stays_out(threaded, tmp_path):
    site, old = threaded.enrol("a"), tmp_path / "old.pem"
    old.write_bytes(site.identity.read_bytes())
    with pytest.raises(FedsentryError, match="--renew"):
        threaded.authority.approve(site.request(), None)
    site.install(threaded.authority.approve(site.request(), None, renewal=True))
    assert certificates.key_pem(certificates.read_key(old)) not in site.identity.read_bytes()
    assert greeting(threaded.board, old) == greeting(threaded.board, site.identity) == b"+"

    threaded.authority.revoke("a")
    site.install(threaded.authority.approve(site.request(), None))
    threaded.join("a")
    caller = threaded.until(lambda: threaded.board.callers.get("a"))
    assert greeting(threaded.board, old) == b"-"
    assert not caller.line.closing


def test_a_private_key_is_in_no_paper_and_only_its_owner_can_read_it(consortium):
    site = SiteFolder.create(consortium.path / "a", "a", consortium.authority.invitation)
    request = site.request()
    site.install(certificate := consortium.authority.approve(request, 10))
    assert "PRIVATE" not in f"{request}{certificate}{consortium.authority.invitation}"
    keys = [each for each in consortium.path.rglob("*.*") if each.is_file() and "PRIVATE" in each.read_text()]
    assert {each.name: stat.S_IMODE(each.stat().st_mode) for each in keys} == dict.fromkeys(
        ("authority.key", "coordinator.pem", "site.pem"), 0o600
    )


def test_papers_that_do_not_belong_are_refused(consortium, tmp_path):
    authority, other = consortium.authority, Authority.create(tmp_path / "other", "127.0.0.1")
    a, b = (SiteFolder.create(tmp_path / name, name, authority.invitation) for name in "ab")
    request = a.request()
    posing = certificates.pem(certificates.signing_request("coordinator", certificates.new_key()))
    foreign = other.approve(request.model_copy(update={"federation": other.invitation.fingerprint}), 1)
    for mistake, message in [
        (lambda: other.approve(request, 1), "another federation"),
        (lambda: authority.approve(request, None), "--rows"),
        (lambda: authority.approve(request.model_copy(update={"request": "x"}), 1), "damaged"),
        (lambda: authority.approve(request.model_copy(update={"request": posing}), 1), "cannot be called"),
        (lambda: a.install(foreign), "another federation"),
        (lambda: a.install(authority.approve(b.request(), 1)), "latest request"),
        (lambda: a.install(Certificate(certificate="x")), "damaged"),
        (lambda: Request.load(authority.invitation_file), "no fedsentry request"),
        (lambda: Invitation.load(tmp_path / "absent"), "no invitation"),
        (lambda: SiteFolder.create(tmp_path / "c", "../c", authority.invitation), "cannot name a site"),
        (lambda: Authority.create(authority.path, "host"), "not an empty folder"),
        (lambda: authority.revoke("nobody"), "no member"),
        (lambda: host_and_port("https://host/"), "no address"),
    ]:
        with pytest.raises(FedsentryError, match=message):
            mistake()
