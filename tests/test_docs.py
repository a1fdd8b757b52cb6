"""The manual's examples run as written.

A `text` block is one that needs a download, a network or a service manager.
"""

import os
import re
import shlex
import shutil
import socket
import subprocess
import sys
import time
from contextlib import ExitStack, suppress
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
ENVIRONMENT = os.environ | {
    "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}",
    "FEDSENTRY_CONSOLE_TOKEN": "the-token-of-the-manual",
}
SERVER = re.compile(r"fedsentry (console|coordinator start|site start) ")
EMAILED = ("federation/invitation.json", "site/request.json", "federation/certificates/north.json")


def blocks_of(page):
    blocks = re.findall(r"^```(sh|python)\n(.*?)^```", (ROOT / page).read_text(), re.S | re.M)
    assert blocks, page
    return blocks


def run(code, folder, language="sh"):
    command = ["bash", "-euo", "pipefail", "-c"] if language == "sh" else [sys.executable, "-c"]
    done = subprocess.run([*command, code], cwd=folder, env=ENVIRONMENT, capture_output=True, text=True)
    assert done.returncode == 0, f"{code}\n{done.stderr}"


def wait_for(condition):
    ends = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < ends
        time.sleep(0.2)


def listens(port):
    with suppress(OSError), socket.create_connection(("127.0.0.1", port)):
        return True


@pytest.fixture(scope="module")
def first_page(tmp_path_factory):
    """It makes the files that the others use."""
    folder = tmp_path_factory.mktemp("manual")
    for language, code in blocks_of("docs/data.md"):
        run(code, folder, language)
    return folder


@pytest.fixture
def follow(first_page, tmp_path):
    """Types a page's lines one by one, with each server in a terminal of its own and on a free loopback
    port.
    """
    shutil.copytree(first_page, tmp_path, dirs_exist_ok=True)
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]

    def follow(page, changes=()):
        text = "".join(code for _, code in blocks_of(page))
        for old, new in [
            (r"fedsentry console \S+", rf"\g<0> --port {port}"),
            (r":(8002|8765)", f":{port}"),
            *changes,
        ]:
            text = re.sub(old, new, text)
        for line in filter(None, (line.partition("#")[0].strip() for line in text.splitlines())):
            if SERVER.match(line):
                server = terminals.enter_context(
                    subprocess.Popen(shlex.split(line), cwd=tmp_path, env=ENVIRONMENT)
                )
                terminals.callback(server.kill)
                wait_for(lambda: listens(port))
            else:
                run(line, tmp_path)
            for name in filter(lambda name: (tmp_path / name).exists(), EMAILED):
                shutil.copy(tmp_path / name, tmp_path)

    with ExitStack() as terminals:
        yield follow


@pytest.mark.slow
def test_the_researchers_and_engineers_pages(first_page, tmp_path):
    shutil.copytree(first_page, tmp_path, dirs_exist_ok=True)
    for page in (
        "labels",
        "training",
        "algorithms",
        "experiments",
        "detection",
        "thresholds",
        "flows",
        "privacy",
        "python",
    ):
        for language, code in blocks_of(f"docs/{page}.md"):
            run(code, tmp_path, language)


@pytest.mark.slow
def test_the_readme(follow, tmp_path):
    # Its lines that install are how these tests came to run.
    shortened = [(r"--out \w+", r"\g<0> --rounds 2"), ("--algorithms", "--repeats 1 --algorithms")]
    follow("README.md", [(r"python3 -m venv.*", ""), (r"(traffic|new)\.csv", "flows.csv"), *shortened])
    assert (tmp_path / "run/report.html").exists()
    assert (tmp_path / "comparison/report.html").exists()


@pytest.mark.slow
def test_the_consoles_page(follow, tmp_path):
    follow("docs/console.md")
    assert (tmp_path / "model.safetensors").read_bytes() == (
        tmp_path / "runs/first/model.safetensors"
    ).read_bytes()


@pytest.mark.slow
def test_the_operators_page(follow, tmp_path):
    follow("docs/federation.md", [(r"coordinator\.example\.org|0\.0\.0\.0", "127.0.0.1")])
    wait_for((tmp_path / "site/runs/first/scores.json").exists)


def test_every_link_leads_to_a_file_and_a_heading():
    for page in [ROOT / "README.md", *ROOT.glob("docs/*.md")]:
        for path, heading in re.findall(r"\]\((?!https:)([^)#]*)#?([^)]*)\)", page.read_text()):
            target = page.parent / path if path else page
            assert target.exists(), f"{page.name}: {path}"
            if heading:
                titles = re.findall(r"^#+ (.*)", target.read_text(), re.M)
                assert heading in [
                    re.sub(r"[^\w -]", "", each).lower().replace(" ", "-") for each in titles
                ], page.name
