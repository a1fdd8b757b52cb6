"""IP addresses between text and bytes."""

import socket


def pack(text: str | None) -> bytes:
    """Return an address's 4 or 16 bytes, or none if `text` is not an address."""
    try:
        return socket.inet_pton(socket.AF_INET6 if ":" in (text or "") else socket.AF_INET, text or "")
    except (OSError, ValueError):
        return b""


def unpack(packed: bytes) -> str:
    """Write an address in its shortest form, as Zeek does."""
    return socket.inet_ntop(socket.AF_INET6 if len(packed) == 16 else socket.AF_INET, packed)
