"""How a real site reads and labels its own rows."""

import polars as pl
import pytest
from samples import flows
from typer.testing import CliRunner

from fedsentry.cli import federating
from fedsentry.deployment import agent
from fedsentry.deployment.own_data import read_holdings
from fedsentry.deployment.policy import SiteSettings
from fedsentry.errors import FedsentryError
from fedsentry.settings import Settings


def classes_at(data, job=None, **own):
    return read_holdings("own", SiteSettings(data=str(data), **own), job or Settings())[0].classes.counts()


def unlabelled(folder, *names):
    for name in names:
        (folder / name).mkdir()
        flows(50).drop("Label").write_csv(folder / name / "conn.csv")
    return folder


def test_a_site_on_dated_folders_does_not_start(tmp_path):
    with pytest.raises(FedsentryError, match="names such as 2023-02-21, 2023-02-22 look like dates"):
        classes_at(unlabelled(tmp_path, "2023-02-21", "2023-02-22"))


def test_names_leave_a_site_only_on_its_own_word(tmp_path):
    unlabelled(tmp_path, "benign", "ransomware")
    for asked in ({}, {"benign": "benign"}, {"job": Settings(label_by_name=True)}):
        with pytest.raises(FedsentryError, match="every member would learn them"):
            classes_at(tmp_path, **asked)
    assert classes_at(tmp_path, label_by_name=True) == {"benign": 50, "ransomware": 50}


def test_a_site_logs_what_it_left_out_and_how_it_split(tmp_path, caplog):
    labels = pl.Series(["Benign", "Unknown", "Scan"] * 100)
    flows(300).with_columns(Label=labels, ts=pl.int_range(300), uid=0).write_csv(tmp_path / "own.csv")
    assert classes_at(tmp_path) == {"Benign": 100, "Scan": 100}
    assert "100 rows are unlabelled and were left out: 'Unknown' (100)" in caplog.text
    assert "share so few values of uid" in caplog.text
    assert classes_at(tmp_path, attacks="Unknown")["Unknown"] == 100


def test_a_site_takes_names_and_tables_with_no_header_by_its_options(tmp_path, monkeypatch):
    started = []
    monkeypatch.setattr(federating, "_site", lambda folder: folder)
    monkeypatch.setattr(federating, "_as_a_service", lambda: None)
    monkeypatch.setattr(agent, "serve_site", lambda folder, own, once: started.append(own))
    flows(50).write_csv(tmp_path / "own.csv", include_header=False)
    for options in ([], ["--no-header", "--label-by-name", "--label", "5"]):
        CliRunner().invoke(federating.site, ["start", str(tmp_path), str(tmp_path / "own.csv"), *options])
    assert [(own.header, own.label_by_name) for own in started] == [(True, False), (False, True)]
    assert read_holdings("own", started[1], Settings())[0].classes.names == ("Benign", "Flood", "Scan")
