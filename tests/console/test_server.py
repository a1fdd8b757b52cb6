import csv
import io
import json
import re
import shutil
import time

import pytest
from console.mocks import FORMULA, MARKUP, Federation, Read, alert, append, ask, console_on, hospitals
from samples import cli

import fedsentry
from fedsentry.runs.folder import RunFolder

PAGES = ["/", "/run?run=a", "/site?run=a&site=east", "/compare?run=a", "/alerts", "/alerts.csv"]
PAGES += ["/sites.csv?run=a", "/report.html?run=a", "/model.safetensors?run=a", "/static/console.js"]


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    root = tmp_path_factory.mktemp("console") / "runs"
    for path in (root / "a", root.parent / "outside"):
        Federation(path, hospitals("east", FORMULA)).play().finish()
        (path / "model.safetensors").write_text(path.name)
    return root


@pytest.fixture(scope="module")
def console(root):
    with console_on(root) as console:
        yield console


def shows(console, path, words):
    """The console looks for new files now and then."""
    ends = time.monotonic() + 20
    while words not in (text := console.text(path)) and time.monotonic() < ends:
        time.sleep(0.05)
    assert words in text
    return text


@pytest.mark.parametrize("path", PAGES)
def test_everything_needs_the_token_a_local_host_and_its_own_origin(console, path):
    assert console.ask(path).status == 200
    assert ask(console.port, path).status == 401
    assert (
        ask(console.port, path, Authorization="Bearer é", Cookie=f"fedsentry-{console.port}=x").status == 401
    )
    for host in ("elsewhere.example", "localhost.elsewhere.example", "127.0.0.1@elsewhere.example"):
        assert console.ask(path, Host=host).status == 403
    for origin in ("http://elsewhere.example", "null", "http://127.0.0.1:1"):
        assert console.ask(path, Origin=origin).status == 403


def test_the_links_cookie_stops_a_run_only_from_the_consoles_own_page(console, root):
    cookie, *traits = ask(console.port, f"/?token={console.token}").getheader("Set-Cookie").split("; ")
    assert {"HttpOnly", "SameSite=Strict"} <= {*traits}
    run = Federation(root / "stoppable", hospitals("east")).play()
    with run.folder.locked():
        shows(console, "/", "stoppable training")
        assert ask(console.port, "/stop?run=stoppable", Cookie=cookie).status == 405
        assert ask(console.port, "/stop?run=stoppable", "POST", Cookie=cookie).status == 403
        assert not run.folder.stop_asked
        ask(console.port, "/stop?run=stoppable", "POST", Cookie=cookie, Origin=console.origin)
        assert run.folder.stop_asked
        assert "The run ends after this round." in console.text("/run?run=stoppable")


def test_no_file_outside_the_folder_is_served(console, root):
    outside = root.parent / "outside"
    (root / "linked").symlink_to(outside)
    (outside / "alerts.json").write_text(alert(0, "outside", 1))
    (root / "linked.json").symlink_to(outside / "alerts.json")
    files = ("model.safetensors", "summary.json", "events.jsonl")
    for file in files:
        shutil.copytree(root / "a", root / file, ignore=shutil.ignore_patterns(file))
        (root / file / file).symlink_to(outside / file)
    shows(console, "/", "events.jsonl unreadable")
    for name in ("../outside", "a/../../outside", "..%2Foutside", outside, "linked", "%00", "", *files):
        assert [console.ask(f"/{page}?run={name}").status for page in ("run", "model.safetensors")] == [
            404,
            404,
        ]
    assert console.ask("/static/../app.py").status == 404
    assert "outside" not in console.text("/alerts")


def test_a_federation_is_shown_from_its_first_phase_to_its_error(console, root):
    folder, page = RunFolder(root / "real"), "/run?run=real"
    with folder.locked():
        folder.log({"event": "phase", "phase": "registering", "connected": ["east"], "waiting_for": ["west"]})
        shows(console, page, "Phase: registering Round – 1 connected 1 expected: west Waiting for west.")
        run = Federation(folder.path, hospitals("east", "west", "north")).play()
        run.play({"west": {"status": "absent"}, "newcomer": {}})
        run.phase("evaluating", ["east", "west", "newcomer"])
        text = console.text(page)
        assert "Phase: evaluating Round 2 of 10 2 connected 1 gone: north 1 late: west" in text
        assert "east connected accepted 1.00 0.50 300.0 MB 4.0 MB 8.0 MB" in text
        assert "newcomer connected accepted 1.00 0.50 300.0 MB 2.0 MB 4.0 MB" in text
        run.phase("error", [], message="No quorum.")
    assert "This run ended with an error. No quorum." in console.text(page)


def test_a_torn_event_waits_and_a_run_made_anew_replaces_the_old(console, root):
    run, page = Federation(root / "torn", hospitals("east")).play().play(), "/run?run=torn"
    events = run.folder.path / "events.jsonl"
    whole = events.read_text()
    events.write_text(whole[:-50])
    shows(console, page, "interrupted Round 1 of 10")
    version = re.search(rb'data-version="(\w+)"', console.ask(page).body)[1]
    assert console.ask(page, X_Version=version).status == 204
    append(events, whole[-50:])
    assert "2 rounds in" in Read(console.ask(page, X_Version=version).body.decode()).text
    shutil.rmtree(run.folder.path)
    Federation(root / "torn", hospitals("west")).play().play().play()
    assert "east" not in shows(console, page, "1 site · 3 classes · 3 rounds")


def test_a_stopped_run_that_goes_on_is_not_shown_by_its_old_summary(console, root):
    run = Federation(root / "resumed", hospitals("east")).play()
    run.finish(stopped=True)
    shows(console, "/", "resumed stopped fedavg 1 of 10")
    with run.play().folder.locked():
        assert "resumed training fedavg 2 of 10" in console.text("/")
    assert "resumed interrupted" in console.text("/")


def test_one_damaged_run_leaves_the_others_in_view(console, root):
    (Federation(root / "damaged", hospitals("east")).play().finish() / "summary.json").write_text("{")
    assert "a finished" in shows(console, "/", "damaged unreadable")
    assert "summary.json is damaged" in console.text("/run?run=damaged")


def test_alerts_are_filtered_sorted_and_downloaded_as_text(console, root):
    lines = [alert(1, "scan", 0.7, "10.0.0.10"), '{"event_type":"flow"}\n', "junk\n", alert(2, FORMULA, 0.99)]
    lines += [alert(3, "scan", 0.8, "10.0.0.100", [MARKUP]), alert(4, "torn", 1)[:-9]]
    (root / "ward.jsonl").write_text("".join(lines))
    assert MARKUP in shows(console, "/alerts", "3 of 3 alerts")

    def column(name, query):
        return [
            row[name]
            for row in csv.DictReader(io.StringIO(console.ask(f"/alerts.csv?{query}").body.decode()))
        ]

    assert column("score", "sort=nonsense&page=x") == ["0.8", "0.99", "0.7"]
    assert column("class", "sort=score") == [f"'{FORMULA}", "scan", "scan"]
    assert column("score", "sort=source&order=ascending") == ["0.99", "0.7", "0.8"]
    assert column("score", "label=scan&search=PORTS") == ["0.7"]
    assert f"\n'{FORMULA}," in console.ask("/sites.csv?run=a").body.decode()
    append(root / "ward.jsonl", "\n" + alert(5, "flood", 0.9) * 100)
    assert "Page 2 of 2" in shows(console, "/alerts?page=9", "103 of 103 alerts")


def test_a_missing_folder_or_a_busy_port_is_a_users_mistake(console, root):
    for arguments, words in (
        ([root / "none"], "is not a folder"),
        ([root, "--port", console.port], "another port"),
    ):
        done = cli("console", *arguments)
        assert (done.returncode, words in done.stderr) == (2, True)


def test_a_scan_shows_its_hosts_and_ports_and_each_host_finds_it(console, root, ward_run, wards):
    alerts = list(fedsentry.load(ward_run).alerts(wards / "unseen.pcap"))
    (root / "ward.jsonl").write_text("".join(json.dumps(each) + "\n" for each in alerts))
    scan = max(
        (each["alert"]["metadata"] for each in alerts), key=lambda about: len(about.get("targets", ()))
    )
    assert scan["class"] == ["port_scan"]
    assert len(scan["targets"]) > 1
    page = shows(console, "/alerts", f"{scan['target_count'][0]} hosts")
    assert f"{scan['port_count'][0]} ports" in page
    for host in scan["targets"]:
        found = csv.DictReader(io.StringIO(console.ask(f"/alerts.csv?search={host}").body.decode()))
        assert (scan["count"][0], float(scan["highest_score"][0])) in {
            (row["rows"], float(row["score"])) for row in found
        }
