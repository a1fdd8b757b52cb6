import os
import shutil
import subprocess
import sys
import threading
import time

import pytest

from fedsentry.errors import FedsentryError
from fedsentry.flows import Tally, follow, listen, read_flows, wire


def chunks_of(stream, active_timeout=0):
    return read_flows(stream, name="live", active_timeout=active_timeout, tally=Tally(), strict=False)


def append(path, data):
    with path.open("ab") as file:
        file.write(data)


def test_a_followed_log_is_read_across_rename_and_truncation(followed, zeek_log):
    (path, stream), (header, row) = followed, zeek_log
    chunks = chunks_of(stream)
    append(path, header + row(1) + row(2)[:9])
    assert next(chunks)["ts"].to_list() == [1]
    append(path, row(2)[9:] + b"unfinished")
    path.rename(path.with_suffix(".1"))
    append(path, header + row(3))
    times = next(chunks)["ts"].to_list()
    assert (times if len(times) == 2 else [*times, next(chunks)["ts"].item()]) == [2, 3]
    path.write_bytes(header + row(4) + row(5))
    assert next(chunks)["ts", "ctx_orig_flows"].rows() == [(4, 4), (5, 5)]
    path.write_bytes(header)
    threading.Timer(0.2, append, (path, row(6))).start()
    assert next(chunks)["ts"].to_list() == [6]


def test_following_waits_for_plain_bytes_and_ends_on_closing(followed):
    path, stream = followed
    threading.Timer(0.1, append, (path, b"a,b\n")).start()
    assert (stream.read1(3), stream.read1(3)) == (b"a,b", b"\n")
    threading.Timer(0.1, stream.close).start()
    assert stream.read1() == b""


def test_following_a_missing_file_is_refused(tmp_path):
    with pytest.raises(FedsentryError, match="Cannot follow"):
        follow(tmp_path / "absent.log")


def test_an_idle_flow_on_a_live_pipe_ends_with_no_further_packet(pcap):
    reading, writing = os.pipe()
    with os.fdopen(reading, "rb") as stream, os.fdopen(writing, "wb", buffering=0) as writer:
        writer.write(
            pcap([(time.time(), wire.udp(wire.host("10.0.0.1"), wire.host("10.0.0.2"), (5_000, 53), 9))])
        )
        watchdog = threading.Timer(10, writer.close)
        watchdog.start()
        flows = next(chunks_of(stream, active_timeout=0.1))
        watchdog.cancel()
        assert not writer.closed
        assert flows["id.resp_p"].to_list() == [53]


def test_listening_without_a_capture_program_is_refused(monkeypatch, tmp_path):
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(FedsentryError, match="needs tcpdump or dumpcap"), listen("absent0", Tally()):
        pass


@pytest.fixture
def namespaces():
    """Two network namespaces, 192.0.2.1 and 192.0.2.2, joined by a link named `ward` and to nothing else."""
    if os.geteuid() != 0 or not shutil.which("ip"):
        pytest.skip("needs root and ip")
    names, made = [f"fedsentry-{os.getpid()}-{n}" for n in (1, 2)], []

    def ip(arguments):
        done = subprocess.run(["ip", *arguments.split()], capture_output=True, text=True)
        if done.returncode:
            pytest.skip(f"cannot make network namespaces: {done.stderr.strip()}")

    try:
        for name in names:
            ip(f"netns add {name}")
            made.append(name)
        ip(f"link add ward netns {names[0]} type veth peer name ward netns {names[1]}")
        for n, name in enumerate(names, 1):
            ip(f"-n {name} address add 192.0.2.{n}/24 dev ward")
            ip(f"-n {name} link set ward up")
        yield [["ip", "netns", "exec", name, sys.executable, "-c"] for name in names]
    finally:
        for name in made:
            ip(f"netns delete {name}")


LISTENER = """
import os, signal, sys
from fedsentry.errors import FedsentryError
from fedsentry.flows import Tally, listen, read_flows

os.environ["PATH"] = sys.argv[1]
signal.signal(signal.SIGALRM, signal.default_int_handler)
signal.alarm(15)
try:
    with listen("absent0", Tally()):
        pass
except FedsentryError as error:
    print(error)
with listen("ward", Tally()) as stream:
    print("listening", flush=True)
    for flows in read_flows(stream, name="ward", active_timeout=0.2, tally=Tally(), strict=False):
        if found := flows.filter(proto="udp")["id.orig_h", "id.resp_p", "orig_bytes"].rows():
            print(found)
            break
"""
SENDER = "import socket; socket.socket(type=socket.SOCK_DGRAM).sendto(bytes(700), ('192.0.2.1', 5683))"


@pytest.mark.parametrize("program", ["tcpdump", "dumpcap"])
def test_a_packet_between_two_namespaces_comes_out_as_a_flow(namespaces, tmp_path, program):
    if not shutil.which(program):
        pytest.skip(f"needs {program}")
    (tmp_path / program).symlink_to(shutil.which(program))
    with subprocess.Popen(
        [*namespaces[0], LISTENER, tmp_path], stdout=subprocess.PIPE, text=True
    ) as listener:
        assert listener.stdout.readline().startswith("Cannot capture on 'absent0'")
        assert listener.stdout.readline() == "listening\n"
        subprocess.run([*namespaces[1], SENDER], check=True)
        assert listener.stdout.read() == "[('192.0.2.2', 5683, 700)]\n"
    assert listener.returncode == 0
