"""What keeps a server to this machine."""

import re

from fedsentry.errors import FedsentryError

ADDRESS = "127.0.0.1"
# Any port, so that an SSH tunnel works.
_LOCAL = re.compile(r"(127\.0\.0\.1|localhost|\[::1\])(:\d{1,5})?", re.IGNORECASE)


def is_local(host_header: str) -> bool:
    """A page elsewhere can point its own name at this machine, but that name then shows in Host."""
    return bool(_LOCAL.fullmatch(host_header))


def cannot_listen(port: int, error: OSError | OverflowError) -> FedsentryError:
    reason = str(getattr(error, "strerror", None) or error).partition(" (")[0].rstrip(".")
    return FedsentryError(f"Cannot listen on {ADDRESS}:{port}: {reason}. Choose another port.")
