import os
import shutil
import subprocess
import sys
import time

import pytest

from fedsentry.flows import Tally, listen, listening

# It prints its counts as tcpdump does. The last total has gone round its 32 bits.
STAND_IN = """#!{python}
import signal, sys, time
if "--version" in sys.argv:
    sys.exit("tcpdump version {version}")
def say(text):
    print(text, file=sys.stderr, flush=True)
def end(*_):
    sys.exit("9 packets captured\\n5 packets dropped by kernel\\n1 packet dropped by interface")
counts = "tcpdump: 9 packets captured, 12 packets received by filter, 4294967295 packets dropped by kernel"
signal.signal(signal.SIGTERM, end)
print("header", flush=True)
time.sleep(0.1)
signal.signal({signal}, lambda *_: say(counts))
say("tcpdump: listening on ward")
time.sleep(10)
"""


@pytest.mark.parametrize(
    ("version", "while_running", "at_end"), [("4.99.2", 2**32 - 1, 2**32 + 6), ("4.99.1", 0, 6)]
)
def test_tcpdump_is_asked_for_its_drops_only_if_that_is_safe(
    monkeypatch, tmp_path, version, while_running, at_end
):
    program = tmp_path / "tcpdump"
    program.write_text(STAND_IN.format(python=sys.executable, version=version, signal=int(listening._ASK)))
    program.chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setattr(listening, "_ASK_SECONDS", 0.02)
    tally = Tally()
    with listen("ward", tally):
        deadline = time.monotonic() + (5 if while_running else 0.4)
        while not tally.dropped and time.monotonic() < deadline:
            time.sleep(0.02)
        assert tally.dropped == while_running
    assert tally.dropped == at_end


OVERRUN = """
import os, select, socket, subprocess, sys, time
from fedsentry.flows import Tally, listen, listening

subprocess.run(["ip", "link", "set", "lo", "up"], check=True)
os.environ["PATH"] = sys.argv[1]
for options in listening._OPTIONS.values():
    options[-1] = "1024" if "-U" in options else "1"
tally = Tally()
with listen("lo", tally) as stream, socket.socket(type=socket.SOCK_DGRAM) as own:
    time.sleep(0.5)
    own.bind(("127.0.0.1", 0))
    for _ in range(20_000):
        own.sendto(bytes(400), own.getsockname())
    while select.select([stream], [], [], 2.5)[0]:
        stream.read1()
    print(tally.dropped)
print(tally.dropped)
"""


@pytest.mark.slow
@pytest.mark.parametrize("program", ["tcpdump", "dumpcap"])
def test_packets_that_overrun_the_real_programs_buffer_are_counted(tmp_path, program):
    if os.geteuid() != 0 or not all(map(shutil.which, (program, "unshare", "ip"))):
        pytest.skip(f"needs root, {program}, unshare and ip")
    if subprocess.run(["unshare", "-n", "true"], capture_output=True).returncode:
        pytest.skip("cannot make a network namespace")
    (tmp_path / program).symlink_to(shutil.which(program))
    command = ["unshare", "-n", sys.executable, "-c", OVERRUN, tmp_path]
    while_running, at_end = map(int, subprocess.run(command, check=True, capture_output=True).stdout.split())
    # Loopback shows each packet twice.
    assert 10_000 < at_end < 40_000
    assert while_running == (at_end if listening._may_ask(program) else 0)
