import json
import re
import shlex
import shutil
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest
import yaml
from typer.testing import CliRunner

from fedsentry.cli.app import app

ROOT = Path(__file__).parents[2]
UNITS = sorted((ROOT / "deploy").glob("*.service"))
SERVICES = yaml.safe_load((ROOT / "deploy" / "compose.yaml").read_text())["services"]


def test_the_units_and_the_compose_file_give_commands_that_exist(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    lines = [re.search("ExecStart=(.*)", unit.read_text())[1].replace("/var/lib/", "") for unit in UNITS]
    commands = [shlex.split(line)[1:] for line in lines] + [each["command"] for each in SERVICES.values()]
    assert len(commands) == 4
    for command in commands:
        assert re.search("holds no (site|federation)", str(CliRunner().invoke(app, command).exception))


def test_containers_are_not_root_and_publish_only_to_loopback_by_default():
    dockerfile = (ROOT / "Dockerfile").read_text()
    assert re.findall("^USER (.*)", dockerfile.rpartition("\nFROM ")[2], re.MULTILINE) == ["10001:10001"]
    sent = re.findall("^!(.*)", (ROOT / ".dockerignore").read_text(), re.MULTILINE)
    copied = " ".join(re.findall(r"^COPY ([^-].*) \S+$", dockerfile, re.MULTILINE)).split()
    assert copied == sent and all((ROOT / each).exists() for each in copied)
    ports = [port for each in SERVICES.values() for port in each.get("ports", ())]
    assert ports == ["${FEDSENTRY_LISTEN:-127.0.0.1}:8002:8002"]


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("systemd-analyze"), reason="needs systemd-analyze")
@pytest.mark.parametrize("unit", UNITS, ids=lambda unit: unit.stem)
def test_systemd_accepts_the_unit_and_finds_it_confined(unit, tmp_path):
    copy = tmp_path / unit.name
    copy.write_text(unit.read_text().replace("/opt/fedsentry/bin/fedsentry", sys.executable))
    verified = subprocess.run(["systemd-analyze", "verify", copy], capture_output=True, text=True)
    assert not verified.returncode and unit.name not in verified.stderr, verified.stderr
    exposure = ["systemd-analyze", "security", "--offline=true", "--threshold=20", copy]
    assert not subprocess.run(exposure, capture_output=True).returncode


@pytest.mark.slow
def test_all_that_a_site_needs_has_a_wheel_for_aarch64(tmp_path):
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    # Up to glibc 2.36, which is that of the image and of Raspberry Pi OS 12.
    platforms = ["manylinux2014", *(f"manylinux_2_{minor}" for minor in range(17, 37))]
    command = [sys.executable, "-m", "pip", "install", "--quiet", "--dry-run", "--ignore-installed"]
    command += ["--only-binary=:all:", "--python-version=3.11", "--target", tmp_path, "--report=-"]
    command += [f"--platform={each}_aarch64" for each in platforms]
    command += [*project["dependencies"], *project["optional-dependencies"]["flare"]]
    resolved = subprocess.run(command, capture_output=True, text=True)
    assert not resolved.returncode, resolved.stderr
    wheels = [
        each["download_info"]["url"].rpartition("/")[2] for each in json.loads(resolved.stdout)["install"]
    ]
    assert [each for each in wheels if not each.endswith(("aarch64.whl", "none-any.whl"))] == []
    assert {"jaxlib", "nvflare", "cryptography"} <= {each.partition("-")[0] for each in wheels}
