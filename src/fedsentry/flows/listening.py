"""Capture from a network interface through tcpdump or dumpcap, which hold the privileges."""

import io
import os
import re
import shutil
import signal
import subprocess
from collections import Counter, deque
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from threading import Event, Thread
from typing import cast

from fedsentry.errors import FedsentryError
from fedsentry.flows.tally import Tally

SNAP_BYTES = 512
"""Enough for the longest mirror header and those inside it. Lengths come from the IP header."""

_OPTIONS = {
    "tcpdump": ["-n", "-U", "--immediate-mode", "-B", "65536"],
    "dumpcap": ["-q", "-B", "64"],
}
_STOP_SECONDS = 3
_ASK_SECONDS = 1
_ASK = getattr(signal, "SIGINFO", signal.SIGUSR1)
# In earlier versions the signal can tear a packet that is being written.
_SAFE_TO_ASK = (4, 99, 2)
# Running totals of 32 bits. tcpdump prints the first two, and dumpcap the others.
_DROPS = (
    r"(\d+) packets? dropped by kernel",
    r"(\d+) packets? dropped by interface",
    r"received/dropped on interface .*: \d+/(\d+)",
    r"ps_ifdrop:(\d+)",
)


@contextmanager
def listen(interface: str, tally: Tally) -> Iterator[io.BufferedReader]:
    """Give the packets on `interface` as a capture stream. Capturing runs from entry to exit.

    The packets that were dropped are added to `tally` by the exit, and every second if the program can tell.
    """
    program = next(filter(shutil.which, _OPTIONS), None)
    if program is None:
        raise FedsentryError("Live capture needs tcpdump or dumpcap. Install one of them.")
    command = [program, *_OPTIONS[program], "-s", str(SNAP_BYTES), "-w", "-", "-i", interface]
    may_ask = _may_ask(program)
    messages = _Messages(tally)
    stopping = Event()
    with (
        messages.pipe() as stderr,
        subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, stderr=stderr) as process,
    ):
        stream = cast(io.BufferedReader, process.stdout)
        try:
            if may_ask:
                Thread(target=_ask_for_counts, args=(process, messages, stopping), daemon=True).start()
            if stream.peek(1):
                yield stream
                failed = _has_failed(process)
            else:
                process.wait()
                failed = True
        finally:
            stopping.set()
            _stop(process)
    if failed:
        raise FedsentryError(
            f"Cannot capture on {interface!r}: {messages.latest() or 'the capture program ended'}. "
            "Check the interface's name, and that tcpdump or dumpcap may capture (CAP_NET_RAW)."
        )


class _Messages:
    """What the capture program says beside its packets."""

    def __init__(self, tally: Tally) -> None:
        self.is_listening = False
        self._tally = tally
        self._lines: deque[str] = deque(maxlen=20)
        self._totals: Counter[str] = Counter()

    @contextmanager
    def pipe(self) -> Iterator[int]:
        """Give a descriptor for the program to write to. By the exit, all that it wrote has been read."""
        reading, writing = os.pipe()
        reader = Thread(target=self._read, args=(reading,), daemon=True)
        reader.start()
        try:
            yield writing
        finally:
            os.close(writing)
            reader.join(_STOP_SECONDS)

    def latest(self) -> str:
        """The last words that were no counts."""
        return " ".join(" ".join(self._lines).split())[-400:]

    def _read(self, descriptor: int) -> None:
        with os.fdopen(descriptor, encoding="utf-8", errors="replace") as lines:
            for line in lines:
                self.is_listening |= "listening on" in line
                totals = {form: int(found[1]) for form in _DROPS if (found := re.search(form, line))}
                for form, total in totals.items():
                    self._tally.dropped += (total - self._totals[form]) % 2**32
                    self._totals[form] = total
                if not totals:
                    self._lines.append(line)


def _may_ask(program: str) -> bool:
    """Whether the program prints its counts at a signal. dumpcap prints them only when it ends."""
    if program != "tcpdump":
        return False
    said = subprocess.run([program, "--version"], stdin=subprocess.DEVNULL, capture_output=True, check=False)
    version = re.search(rb"tcpdump version (\d+)\.(\d+)\.(\d+)", said.stdout + said.stderr)
    return version is not None and tuple(map(int, version.groups())) >= _SAFE_TO_ASK


def _ask_for_counts(process: subprocess.Popen[bytes], messages: _Messages, stopping: Event) -> None:
    while not stopping.wait(_ASK_SECONDS):
        # Until it says that it listens, the signal would end it.
        if messages.is_listening:
            with suppress(PermissionError):
                process.send_signal(_ASK)


def _stop(process: subprocess.Popen[bytes]) -> None:
    process.terminate()
    try:
        # Reading on lets a program that is blocked on a full pipe see the signal.
        process.communicate(timeout=_STOP_SECONDS)
    except subprocess.TimeoutExpired:
        process.kill()


def _has_failed(process: subprocess.Popen[bytes]) -> bool:
    try:
        # The stream ends a moment before the program does.
        return process.wait(0.1) > 0
    except subprocess.TimeoutExpired:
        return False
