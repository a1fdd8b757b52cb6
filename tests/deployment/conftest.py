"""Federations for the tests: on threads over loopback, and as processes in network namespaces."""

import os
import secrets
import shutil
import signal
import subprocess
import threading
import time
from contextlib import ExitStack

import pytest
from samples import COMMAND, flows

from fedsentry.deployment.agent import Agent
from fedsentry.deployment.authority import Authority
from fedsentry.deployment.enrolment import SiteFolder
from fedsentry.deployment.jobs import Jobs
from fedsentry.deployment.own_data import read_holdings
from fedsentry.deployment.participation import Premises
from fedsentry.deployment.policy import SiteSettings
from fedsentry.deployment.service import Service
from fedsentry.deployment.status import status_of
from fedsentry.deployment.switchboard import Switchboard
from fedsentry.engines.flare.driver import UnwelcomeError
from fedsentry.errors import FedsentryError

ROWS = 600


class Consortium:
    def __init__(self, path, address):
        self.path, self.authority = path, Authority.create(path / "federation", address)
        self.jobs = Jobs(self.authority.path)

    def enrol(self, name, table=None, rows=ROWS):
        folder = SiteFolder.create(self.path / name, name, self.authority.invitation)
        folder.install(self.authority.approve(folder.request(), rows))
        (flows(ROWS, seed=ord(name[0])) if table is None else table).write_csv(self.path / f"{name}.csv")
        return folder

    def rounds(self, run):
        return list(self.jobs.folder(run).rounds())

    def phases(self, run):
        return [event for event in self.jobs.folder(run).events() if event["event"] == "phase"]

    def status(self):
        return status_of(self.authority)

    def until(self, condition, seconds=120):
        end = time.monotonic() + seconds
        while not (found := condition()):
            assert time.monotonic() < end, f"still waiting after {seconds} s: {self.status()}"
            self.pause()
        return found

    def pause(self):
        time.sleep(0.1)


class OnThreads(Consortium):
    """The test's own thread is the coordinator."""

    def __init__(self, path, stack):
        super().__init__(path, "127.0.0.1")
        self.stack, self.endings = stack, {}
        self.board = stack.enter_context(Switchboard(self.authority, ("127.0.0.1", 0)))
        self.service = Service(self.board, [])

    def join(self, name, table=None, kind=Agent, rows=ROWS, **own):
        folder = (
            SiteFolder(self.path / name) if (self.path / name).exists() else self.enrol(name, table, rows)
        )
        address = f"127.0.0.1:{self.board.address[1]}"
        own = SiteSettings(data=[str(self.path / f"{name}.csv")], coordinator=address, **own)
        agent = kind(folder, Premises(name, own, folder.path, lambda job: read_holdings(name, own, job)))

        def serve():
            try:
                agent.serve(once=False)
            except FedsentryError as error:
                self.endings[name] = str(error)

        thread = threading.Thread(target=serve, daemon=True)
        thread.start()

        def leave():
            agent.inbox.put(UnwelcomeError())
            thread.join(30)

        self.stack.callback(leave)
        return leave

    def submit(self, run="run", **settings):
        return self.jobs.submit(
            run, {"model": "linear", "rounds": 3, "epochs": 2, "quorum": 1} | settings, {}
        )

    def conduct(self, job, meanwhile=lambda: None):
        """`meanwhile` is called whenever the coordinator has looked for messages."""
        conductor, end = self.service.conductor(job), time.monotonic() + 100

        def on_poll():
            assert time.monotonic() < end, self.phases(job.run)[-1]
            meanwhile()

        conductor.attendance.on_poll = on_poll
        conductor.conduct()
        assert not self.jobs.named(job.run).error
        return conductor.folder

    def pause(self):
        self.board.answers()


class InNamespaces(Consortium):
    """A namespace for the coordinator, and one for each site with a link of its own to it."""

    ADDRESS = "10.77.0.1"

    def __init__(self, path, stack):
        super().__init__(path, self.ADDRESS)
        self.stack, self.prefix, self.processes = stack, f"fedsentry-{secrets.token_hex(4)}", {}
        self._namespace("coordinator")
        self.ip("coordinator", f"address add {self.ADDRESS}/32 dev lo")

    def ip(self, host, command):
        subprocess.run(["ip", "-n", f"{self.prefix}-{host}", *command.split()], check=True)

    def inside(self, host, *command):
        return ["ip", "netns", "exec", f"{self.prefix}-{host}", *map(str, command)]

    def wire(self, name, number):
        self._namespace(name)
        self.ip("coordinator", f"link add to-{name} type veth peer name uplink netns {self.prefix}-{name}")
        for host, device, last in (("coordinator", f"to-{name}", 1), (name, "uplink", 2)):
            self.ip(host, f"address add 10.77.{number}.{last}/24 dev {device}")
            self.ip(host, f"link set {device} up")
        # With a default route, a stray packet would leave by a link, where it is seen. Nothing forwards it.
        self.ip(name, f"route add default via 10.77.{number}.1")
        self.ip("coordinator", f"route replace default via 10.77.{number}.2")

    def spawn(self, label, host, *command):
        with (self.path / f"{label}.log").open("a") as log:
            process = subprocess.Popen(self.inside(host, *command), stdout=log, stderr=log)
        self.stack.callback(process.wait)
        self.stack.callback(process.kill)
        self.processes[label] = process

    def start(self, host):
        if host == "coordinator":
            self.spawn(host, host, *COMMAND, host, "start", self.authority.path, "--listen", self.ADDRESS)
        else:
            self.spawn(host, host, *COMMAND, "site", "start", self.path / host, self.path / f"{host}.csv")

    def kill(self, host):
        self.processes[host].send_signal(signal.SIGKILL)
        self.processes[host].wait()

    def log(self, label):
        return (self.path / f"{label}.log").read_text()

    def _namespace(self, host):
        subprocess.run(["ip", "netns", "add", f"{self.prefix}-{host}"], check=True)
        self.stack.callback(subprocess.run, ["ip", "netns", "delete", f"{self.prefix}-{host}"])
        self.ip(host, "link set lo up")


@pytest.fixture
def consortium(tmp_path):
    return Consortium(tmp_path, "127.0.0.1")


@pytest.fixture
def threaded(tmp_path):
    with ExitStack() as stack:
        yield OnThreads(tmp_path, stack)


@pytest.fixture(scope="module")
def namespaces(tmp_path_factory):
    if os.geteuid() or not all(map(shutil.which, ("ip", "tcpdump"))):
        pytest.skip("network namespaces need root, iproute2 and tcpdump")
    with ExitStack() as stack:
        yield InNamespaces(tmp_path_factory.mktemp("hosts"), stack)
