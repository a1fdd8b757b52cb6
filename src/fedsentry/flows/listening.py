"""Capture from a network interface through tcpdump or dumpcap, which hold the privileges."""

import io
import shutil
import subprocess
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from typing import IO, cast

from fedsentry.errors import FedsentryError
from fedsentry.flows.tally import Tally

# Enough for every header. Lengths come from the IP header, so the payload is not needed.
_SNAP_BYTES = "256"
_OPTIONS = {
    "tcpdump": ["-n", "-U", "--immediate-mode", "-B", "32768"],
    "dumpcap": ["-q", "-B", "32"],
}
_STOP_SECONDS = 3


@contextmanager
def listen(interface: str, tally: Tally | None = None) -> Iterator[io.BufferedReader]:
    """Give the packets on `interface` as a capture stream. Capturing runs from entry to exit."""
    program = next(filter(shutil.which, _OPTIONS), None)
    if program is None:
        raise FedsentryError("Live capture needs tcpdump or dumpcap. Install one of them.")
    command = [program, *_OPTIONS[program], "-s", _SNAP_BYTES, "-w", "-", "-i", interface]
    with (
        tempfile.TemporaryFile() as messages,
        subprocess.Popen(
            command, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, stderr=messages
        ) as process,
    ):
        stream = cast(io.BufferedReader, process.stdout)
        try:
            if not stream.peek(1):
                process.wait()
                raise _failure(interface, messages)
            yield stream
            failed = _has_failed(process)
        finally:
            process.terminate()
            try:
                # Reading on lets a program that is blocked on a full pipe see the signal.
                process.communicate(timeout=_STOP_SECONDS)
            except subprocess.TimeoutExpired:
                process.kill()
        if failed:
            raise _failure(interface, messages)


def _has_failed(process: subprocess.Popen[bytes]) -> bool:
    try:
        # The stream ends a moment before the program does.
        return process.wait(0.1) > 0
    except subprocess.TimeoutExpired:
        return False


def _failure(interface: str, messages: IO[bytes]) -> FedsentryError:
    messages.seek(0)
    said = " ".join(messages.read().decode("utf-8", "replace").split())[-400:]
    return FedsentryError(
        f"Cannot capture on {interface!r}: {said or 'the capture program ended'}. "
        "Check the interface's name, and that tcpdump or dumpcap may capture (CAP_NET_RAW)."
    )
