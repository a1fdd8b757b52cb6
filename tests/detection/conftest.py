from pathlib import Path

import pytest

import fedsentry
from fedsentry.cli import main


@pytest.fixture(scope="session")
def faults():
    """The folder of small, made-up inputs."""
    return Path(__file__).parents[1] / "faults"


@pytest.fixture(scope="session")
def small_run(faults, tmp_path_factory):
    return fedsentry.train(faults / "small.csv", tmp_path_factory.mktemp("small"), sites=3, rounds=6)


@pytest.fixture
def command(capfd, monkeypatch):
    """Runs the command line in this process, and gives its exit status, output and messages."""

    def run(*arguments):
        monkeypatch.setattr("sys.argv", ["fedsentry", *map(str, arguments)])
        monkeypatch.setattr("gc.set_threshold", lambda *_: None)
        with pytest.raises(SystemExit) as ended:
            main()
        return ended.value.code or 0, *capfd.readouterr()

    return run
