import json
import socket
import subprocess
import sys
from contextlib import ExitStack

import psutil
import pytest
from samples import COMMAND, cli, flows, model_bytes
from typer.testing import CliRunner

import fedsentry
from fedsentry.cli.app import app
from fedsentry.runs.folder import RunFolder


def run(*arguments):
    return CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False).stdout


def enrolled(path, address):
    run("federation", "create", path / "federation", "--address", address)
    invitation = path / "federation" / "invitation.json"
    asked = run("site", "request", path / "site", "--invitation", invitation, "--name", "north")
    approved = run(
        "federation", "approve", path / "federation", path / "site" / "request.json", "--rows", 900
    )
    run("site", "install", path / "site", path / "federation" / "certificates" / "north.json")
    return asked, approved


def started(stack, *arguments):
    process = subprocess.Popen([*COMMAND, *map(str, arguments)], stderr=subprocess.PIPE, text=True)
    stack.callback(process.communicate)
    stack.callback(process.kill)
    return process


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as sock:
        return sock.getsockname()[1]


def listening(process):
    return {each.laddr for each in psutil.Process(process.pid).net_connections() if each.status == "LISTEN"}


def test_operator_and_site_see_the_same_fingerprint_and_status_shows_the_member(tmp_path):
    asked, approved = enrolled(tmp_path, "127.0.0.1")
    assert asked.split()[-1] in approved
    run("coordinator", "submit", tmp_path / "federation", "first", "--rounds", 7, "--quorum", 1)
    run("federation", "limit", tmp_path / "federation", "north", 50)
    status = json.loads(run("coordinator", "status", tmp_path / "federation", "--json"))
    assert not status["running"]
    assert (status["sites"]["north"]["state"], status["sites"]["north"]["approved_rows"]) == ("away", 50)
    assert (status["runs"]["first"]["state"], status["runs"]["first"]["rounds"]) == ("queued", 7)


def test_without_the_extra_the_error_names_it(tmp_path):
    script = "import sys; sys.modules['nvflare'] = None; from fedsentry.cli import main; main()"
    command = [sys.executable, "-c", script, "federation", "create", tmp_path / "new", "--address", "host"]
    result = subprocess.run(command, capture_output=True, text=True)
    assert result.returncode == 2 and "pip install '.[flare]'" in result.stderr


def test_a_simulation_does_not_import_nvflare():
    script = "import sys, fedsentry.api, fedsentry.cli; print('nvflare' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "False\n"


@pytest.mark.slow
def test_by_default_only_loopback_is_open_and_once_ends_both_commands(consortium, tmp_path):
    (path := tmp_path / "once").mkdir()
    port, metrics = free_port(), free_port()
    enrolled(path, f"127.0.0.1:{port}")
    flows(600).write_csv(path / "site" / "flows.csv")
    (path / "site" / "site.toml").write_text('data = "flows.csv"')
    run("coordinator", "submit", path / "federation", "first", "--rounds", 2, "--model", "linear")
    with ExitStack() as stack:
        coordinator = started(
            stack, "coordinator", "start", path / "federation", "--once", "--metrics", metrics
        )
        consortium.until(lambda: len(listening(coordinator)) == 2)
        assert listening(coordinator) == {("127.0.0.1", port), ("127.0.0.1", metrics)}
        assert "running in" in cli("coordinator", "start", path / "federation").stderr
        site = started(stack, "site", "start", path / "site", "--once")
        assert (site.wait(120), coordinator.wait(60)) == (0, 0)
    folder = path / "federation" / "runs" / "first"
    assert model_bytes(path / "site" / "runs" / "first") == model_bytes(folder)
    assert "north" in (folder / "report.html").read_text()


@pytest.mark.slow
def test_a_rehearsal_equals_its_simulation_through_kills_and_leaves_no_process(
    consortium, table_file, tmp_path
):
    settings = {
        "sites": 2,
        "rounds": 120,
        "algorithm": "scaffold",
        "window": 2,
        "hidden": 8,
        "fault": "drop:1",
    }
    expected, folder = (
        fedsentry.train(table_file, tmp_path / "local", **settings),
        RunFolder(tmp_path / "flare"),
    )
    options = [f"--set={name}={value}" for name, value in (settings | {"quorum": 1}).items()]
    command = ("train", table_file, "--out", folder.path, "--engine", "flare", *options)

    def goes_on():
        done = len(list(folder.rounds()))
        consortium.until(lambda: len(list(folder.rounds())) > done + 1)

    def gone(processes):
        return all(not each.is_running() or each.status() == psutil.STATUS_ZOMBIE for each in processes)

    with ExitStack() as stack:
        first = started(stack, *command)
        goes_on()
        assert [address.ip for address in listening(first)] == ["127.0.0.1"]
        psutil.Process(first.pid).children()[0].kill()
        goes_on()
        sites = psutil.Process(first.pid).children()
        assert len(sites) == 2
        first.kill()
        consortium.until(lambda: gone(sites), 20)

        second = started(stack, *command, "--resume")
        goes_on()
        sites = psutil.Process(second.pid).children()
        assert second.wait(120) == 0
        assert len(sites) == 2 and gone(sites)
    assert model_bytes(folder) == model_bytes(expected)
