"""Starting the console."""

import os
import re
import secrets
import socket
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

import uvicorn

from fedsentry.console.app import console_app
from fedsentry.console.loopback import ADDRESS, cannot_listen
from fedsentry.errors import FedsentryError

PORT = 8765


def serve(root: Path, port: int | None, on_ready: Callable[[str], None]) -> None:
    """Serve until interrupted. `on_ready` gets the link. With no `port`, it is PORT or else any free one."""
    if not root.is_dir():
        raise FedsentryError(f"{root} is not a folder. Give the folder that holds your runs, or will.")
    token = _token()
    config = uvicorn.Config(
        console_app(root, token),
        lifespan="off",
        ws="none",
        proxy_headers=False,
        server_header=False,
        # The access log would hold the token.
        access_log=False,
        log_level="error",
        timeout_graceful_shutdown=2,
    )
    with _listen(port) as listener, suppress(KeyboardInterrupt):
        on_ready(f"http://{ADDRESS}:{listener.getsockname()[1]}/?token={token}")
        uvicorn.Server(config).run([listener])


def _token() -> str:
    token = os.environ.get("FEDSENTRY_CONSOLE_TOKEN") or secrets.token_urlsafe(24)
    if not re.fullmatch(r"[\w-]{16,}", token, re.ASCII):
        raise FedsentryError(
            "FEDSENTRY_CONSOLE_TOKEN needs 16 or more letters, digits, - or _. Unset it for a random token."
        )
    return token


def _listen(port: int | None) -> socket.socket:
    try:
        return socket.create_server((ADDRESS, PORT if port is None else port))
    except (OSError, OverflowError) as error:
        if port is None:
            return _listen(0)
        raise cannot_listen(port, error) from None
