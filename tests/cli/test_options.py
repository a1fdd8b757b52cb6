"""No value on the command line is dropped."""

import json
import sys

import pytest

import fedsentry
from fedsentry.cli import main


@pytest.fixture
def run(monkeypatch):
    """Run a command in this process, with an `inspect` that returns its settings."""
    monkeypatch.setattr(fedsentry, "inspect", lambda data, config, **settings: settings, raising=False)
    monkeypatch.setattr("gc.set_threshold", lambda _: None)

    def run(line):
        monkeypatch.setattr(sys, "argv", ["fedsentry", *line.split()])
        with pytest.raises(SystemExit) as ended:
            main()
        return ended.value.code

    return run


@pytest.mark.parametrize(
    ("line", "named"),
    [
        ("inspect a --set mu=0.01 --set mu=1", "mu"),
        ("inspect a --set rounds=3 --rounds 5", "rounds"),
        ("inspect a --rounds 3 --rounds=5", "--rounds"),
        ("inspect a --set site-split=80/10/10 --set site_split=90/5/5", "site_split"),
        ("inspect a --drop x --set drop=y", "drop"),
        ("inspect a --no-header --set header=true", "header"),
        ("inspect a --config x.toml --config y.toml", "--config"),
        ("detect model a --out x --out y", "--out"),
        ("coordinator submit folder --rounds 1 --rounds 2", "--rounds"),
    ],
)
def test_a_setting_that_is_given_twice_is_refused(line, named, run, capsys):
    assert run(line) == 2
    assert f"{named} is given more than once" in capsys.readouterr().err


def test_flags_and_repeatable_options_become_settings(run, capsys):
    assert run("inspect a b --json --json --no-header --label-by-name --drop x --drop y --set mu=1") == 0
    settings = json.loads(capsys.readouterr().out)
    assert settings == {"header": False, "label_by_name": True, "drop": ["x", "y"], "mu": "1"}
