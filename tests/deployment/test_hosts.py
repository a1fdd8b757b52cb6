"""The commands as processes, each in a network namespace of its own."""

import re
import signal
import subprocess
import time

import numpy as np
import pytest
from samples import cli, flows

import fedsentry
from fedsentry.algorithms import FEDERATED
from fedsentry.runs.model_file import load_model

pytestmark = pytest.mark.slow
SITES = "abc"
MARKER = "Amarker-7f3a"


@pytest.fixture(scope="module")
def hosts(namespaces):
    """Each test leaves the coordinator idle, and every site connected."""
    for number, name in enumerate(SITES, 1):
        table = flows(200 * number + 200, seed=number)
        if name == "c":
            table[3, "Proto"] = MARKER
        namespaces.enrol(name, table, rows=1000)
        namespaces.wire(name, number)
    capture = ("-i", "any", "-s", 96, "-U", "-Z", "root", "-w", namespaces.path / "seen.pcap", "ip")
    namespaces.spawn("tcpdump", "coordinator", "tcpdump", *capture)
    namespaces.until(lambda: "listening on" in namespaces.log("tcpdump"))
    for host in ("coordinator", *SITES):
        namespaces.start(host)
    namespaces.until(lambda: all(connected(namespaces, name) for name in SITES))
    return namespaces


def connected(hosts, name):
    return hosts.status()["sites"][name]["state"] == "connected"


def ended(hosts, run, state="finished"):
    def has_ended():
        return hosts.jobs.named(run).state != "queued" and not hosts.jobs.folder(run).running

    hosts.until(has_ended)
    assert (hosts.jobs.named(run).state, hosts.jobs.named(run).error) == (state, "")


def simulated(hosts, run, settings):
    files = [hosts.path / f"{name}.csv" for name in SITES]
    return fedsentry.train(files, hosts.path / "simulated" / run, split="file", test_share=0, **settings).path


def assert_same_model(one, other):
    (card, weights), (other_card, other_weights) = load_model(one), load_model(other)
    assert card == other_card
    for name, each in weights.items():
        np.testing.assert_allclose(each, other_weights[name], rtol=0, atol=1e-5, equal_nan=False)


def waiting_for(hosts, run):
    return hosts.phases(run)[-1]["waiting_for"]


def test_every_algorithm_gives_the_simulators_model(hosts):
    for algorithm in FEDERATED:
        settings = {"algorithm": algorithm, "rounds": 3, "seed": 5, "hidden": 8, "quorum": 1}
        # First, so that the sites find its kernels compiled.
        expected = simulated(hosts, algorithm, settings)
        hosts.jobs.submit(algorithm, settings, {})
        ended(hosts, algorithm)
        for folder in (hosts.authority.path, *(hosts.path / name for name in SITES)):
            assert_same_model(folder / "runs" / algorithm, expected)


def test_a_run_survives_kills_and_a_cut_link_with_the_same_model(hosts):
    settings = {"algorithm": "scaffold", "rounds": 200, "hidden": 8, "quorum": 1, "deadline": 60}
    hosts.jobs.submit("outages", settings, {})

    def goes_on(seconds=120):
        done = len(hosts.rounds("outages"))
        hosts.until(lambda: len(hosts.rounds("outages")) > done + 1, seconds)

    goes_on()
    hosts.kill("b")
    hosts.until(lambda: waiting_for(hosts, "outages") == ["b"])
    hosts.start("b")
    goes_on(seconds=30)

    hosts.kill("coordinator")
    before = hosts.rounds("outages")
    hosts.start("coordinator")
    goes_on()
    assert hosts.rounds("outages")[: len(before)] == before

    hosts.ip("coordinator", "link set to-a down")
    hosts.until(lambda: waiting_for(hosts, "outages") == ["a"] and not connected(hosts, "a"))
    hosts.ip("coordinator", "link set to-a up")
    goes_on(seconds=30)

    ended(hosts, "outages")
    assert [each["round"] for each in hosts.rounds("outages")] == list(range(1, 201))
    assert_same_model(hosts.jobs.folder("outages").path, simulated(hosts, "outages", settings))


def test_a_run_ends_without_a_stalled_site_which_then_gets_the_model(hosts):
    settings = {"algorithm": "scaffold", "rounds": 100, "hidden": 8, "deadline": 4}
    hosts.jobs.submit("stalled", settings, {})
    hosts.until(lambda: any(each["updates"] == 3 for each in hosts.rounds("stalled")))
    hosts.processes["c"].send_signal(signal.SIGSTOP)
    try:
        began = time.monotonic()
        ended(hosts, "stalled")
    finally:
        hosts.processes["c"].send_signal(signal.SIGCONT)
    absent = hosts.jobs.folder("stalled").summary()["sites"]["c"]["rounds"]["absent"]
    assert absent > 20 and time.monotonic() - began < absent * settings["deadline"] / 2
    hosts.until(lambda: not hosts.jobs.named("stalled").undelivered)
    assert_same_model(hosts.path / "c" / "runs" / "stalled", hosts.jobs.folder("stalled").path)


def test_no_row_reaches_the_coordinator_and_no_packet_goes_elsewhere(hosts):
    federation, file = hosts.authority.path, hosts.path / "c.csv"
    original = file.read_text()
    file.write_text(original.replace(",Benign\n", f",{MARKER}\n", 1))
    try:
        hosts.jobs.submit("marked", {"rounds": 2, "hidden": 8, "quorum": 1}, {})
        ended(hosts, "marked")
        # These classes have no categories, and the error that says so names them.
        assert not cli("coordinator", "submit", federation, "erring", "--task", "category").returncode
        hosts.until(lambda: hosts.status()["sites"]["c"]["trouble"])
        assert "The site met an error" in cli("coordinator", "status", federation).stdout
        assert not cli("coordinator", "stop", federation).returncode
        ended(hosts, "erring", "stopped")
    finally:
        file.write_text(original)
    assert re.search(f"error: .*{MARKER}", hosts.log("c"))
    files = [each for each in federation.rglob("*") if each.is_file()] + [hosts.path / "coordinator.log"]
    assert [each for each in files if MARKER.lower().encode() in each.read_bytes().lower()] == []

    def listening(host):
        found = subprocess.check_output(hosts.inside(host, "ss", "-Hltun"), text=True)
        return [line.split()[4] for line in found.splitlines()]

    def seen(condition):
        command = ["tcpdump", "-n", "-c", "1", "-r", hosts.path / "seen.pcap", condition]
        return subprocess.run(command, capture_output=True, text=True).stdout

    assert [listening(host) for host in ("coordinator", *SITES)] == [[f"{hosts.ADDRESS}:8002"], [], [], []]
    assert seen(f"host {hosts.ADDRESS} and tcp port 8002")
    # A cut link is reported by ICMP, within the coordinator's own namespace.
    assert not seen(f"not (host {hosts.ADDRESS} and tcp port 8002) and not icmp[icmptype] = icmp-unreach")
