"""NVFlare's asyncio TLS driver, made strict.

The stock one trusts the system's authorities as well as the federation's, knows no revocation, accepts
frames of 2 GB and never notices a cut link.
"""

import asyncio
import socket
import ssl
import time
from collections.abc import Callable
from concurrent.futures import CancelledError, Future
from contextlib import suppress
from typing import Any

from nvflare.fuel.f3.drivers.aio_conn import AioConnection
from nvflare.fuel.f3.drivers.aio_tcp_driver import AioTcpDriver
from nvflare.fuel.f3.sfm.prefix import PREFIX_LEN, Prefix

from fedsentry.engines.codec import MOST_BYTES

_HANDSHAKE_SECONDS, _CLOSING_SECONDS = 10, 2
# The kernel gives up on a silent peer after 15 s. Not every system has each option.
_LIVENESS = {"TCP_KEEPIDLE": 5, "TCP_KEEPINTVL": 2, "TCP_KEEPCNT": 5, "TCP_USER_TIMEOUT": 15_000}
# Said before NVFlare sees the connection, because it would evict a site for any caller of the same name.
_WELCOME, _UNWELCOME = b"+", b"-"


class UnwelcomeError(Exception):
    """The listener knows the certificate's authority, and does not admit the certificate."""


class Line(AioConnection):
    """One connection. Only the event loop's thread touches its socket."""

    closing: bool

    def __init__(self, driver: AioTcpDriver, reader: asyncio.StreamReader, writer: asyncio.StreamWriter):
        super().__init__(driver.connector, driver.aio_ctx, reader, writer, secure=True)
        self.loop = asyncio.get_running_loop()
        self.peer: str = self.conn_props["peer_cn"]
        self.serial = int(writer.get_extra_info("peercert")["serialNumber"], 16)
        sock = writer.get_extra_info("socket")
        sock.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
        for option, value in _LIVENESS.items():
            if hasattr(socket, option):
                sock.setsockopt(socket.IPPROTO_TCP, getattr(socket, option), value)

    def send_frame(self, frame: bytes) -> None:
        self.loop.call_soon_threadsafe(self._write, frame)

    def close(self) -> None:
        if not self.closing:
            self.closing = True
            self.loop.call_soon_threadsafe(self._hang_up)

    def _write(self, frame: bytes) -> None:
        if self.writer.is_closing():
            return
        if self.writer.transport.get_write_buffer_size() > MOST_BYTES:
            self.close()
        else:
            self.writer.write(frame)

    def _hang_up(self) -> None:
        self.writer.close()
        self.loop.call_later(_CLOSING_SECONDS, self.writer.transport.abort)

    async def _async_read_frame(self) -> bytes:
        prefix: bytes = await self.reader.readexactly(PREFIX_LEN)
        if not PREFIX_LEN <= (length := Prefix.from_bytes(prefix).length) <= MOST_BYTES:
            raise ValueError("the frame's length is out of bounds")
        return prefix + bytes(await self.reader.readexactly(length - PREFIX_LEN))


class StrictDriver(AioTcpDriver):
    def __init__(self) -> None:
        super().__init__()
        self.running: Future[Any] | None = None

    def hang_up(self) -> None:
        """Close every line once what was written to it has left."""
        self.close_all()
        end = time.monotonic() + _CLOSING_SECONDS
        while self.connections and time.monotonic() < end:
            time.sleep(0.01)

    def shutdown(self) -> None:
        self.close_all()
        if self.running:
            self.running.cancel()

    def _run(self, connector: Any, mode: Any) -> None:
        self.connector = connector
        self.running = running = self.aio_ctx.run_coro(self._async_run(mode))
        if connector.stopped.is_set():
            running.cancel()
        with suppress(CancelledError):
            running.result()

    async def _carry(self, line: Line) -> None:
        self.add_connection(line)
        try:
            await line.read_loop()
        finally:
            line.close()
            self.close_connection(line)


class Listening(StrictDriver):
    def __init__(self, sock: socket.socket, tls: ssl.SSLContext, admits: Callable[[str, int], bool]) -> None:
        super().__init__()
        self.sock, self.tls, self.admits = sock, tls, admits

    async def _async_run(self, mode: Any) -> None:
        server = await asyncio.start_server(
            self._answer, sock=self.sock, ssl=self.tls, ssl_handshake_timeout=_HANDSHAKE_SECONDS
        )
        await server.serve_forever()

    async def _answer(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        line = Line(self, reader, writer)
        if not self.admits(line.peer, line.serial):
            writer.write(_UNWELCOME)
            line.close()
            return
        for older in [each for each in self.connections.values() if each.peer == line.peer]:
            older.close()
        writer.write(_WELCOME)
        await self._carry(line)


class Dialling(StrictDriver):
    def __init__(
        self,
        address: tuple[str, int],
        expected: str,
        tls: Callable[[], ssl.SSLContext],
        on_trouble: Callable[[Exception], None],
    ) -> None:
        """`tls` is called for each attempt, so that a renewed certificate needs no restart."""
        super().__init__()
        self.address, self.expected, self.tls, self.on_trouble = address, expected, tls, on_trouble

    async def _async_run(self, mode: Any) -> None:
        try:
            async with asyncio.timeout(_HANDSHAKE_SECONDS):
                reader, writer = await asyncio.open_connection(
                    *self.address, ssl=self.tls(), server_hostname=self.expected
                )
                greeting = await reader.read(1)
            if greeting == _WELCOME:
                await self._carry(Line(self, reader, writer))
            writer.close()
            raise UnwelcomeError if greeting == _UNWELCOME else ConnectionError("the connection ended")
        except Exception as error:
            self.on_trouble(error)
