import json
import time
import tomllib
from pathlib import Path

import numpy as np
import pytest
import safetensors.numpy
from samples import flows

import fedsentry
from fedsentry import FedsentryError
from fedsentry.deployment.jobs import Jobs
from fedsentry.deployment.messages import NOT_IN_A_JOB, job_for
from fedsentry.deployment.participation import AcceptedJob
from fedsentry.runs.config import read_config, write_config
from fedsentry.runs.folder import RunFolder
from fedsentry.settings import Settings
from fedsentry.training.recipes import resolve

STORED = Path(__file__).parents[1] / "stored"
RESTATED = (
    "beta2 = 0.99\ntau = 0.001\nq = 0.1\ntrim = 0.2\ngate_width = 7.0\nsample_rate = 0.125\nquorum = 0.5\n"
)
FIRST_RELEASE = (0, 0, False)
TODAY = (0.25, 0.125, True)


def added_by_format_2(settings):
    return settings.whitening, settings.dropout, settings.even_pace


def written(path, text):
    path.write_text(text)
    return path


def as_stored(version):
    return tomllib.loads((STORED / f"format-{version}/stopped/config.toml").read_text())


def test_a_file_that_restates_defaults_changes_nothing(tmp_path):
    config = written(tmp_path / "config.toml", RESTATED)
    assert resolve({}, read_config(config)) == resolve({})
    assert resolve(tomllib.loads(RESTATED)) == resolve({})


@pytest.mark.parametrize(("stated", "expected"), [(1, FIRST_RELEASE), (2, TODAY), (3, TODAY)])
def test_a_file_is_read_in_the_format_that_it_states(tmp_path, stated, expected):
    config = written(tmp_path / "mine.toml", f"format = {stated}\n")
    assert added_by_format_2(resolve({}, read_config(config))) == expected


def test_only_a_runs_own_file_takes_the_format_of_its_folder(tmp_path):
    written(tmp_path / "run.json", '{"format": 1}')
    assert added_by_format_2(resolve({}, read_config(written(tmp_path / "config.toml", "")))) == FIRST_RELEASE
    assert added_by_format_2(resolve({}, read_config(written(tmp_path / "mine.toml", "")))) == TODAY
    written(tmp_path / "run.json", '{"format": 3, "data": {"label": "file or folder names"}}')
    assert read_config(tmp_path / "config.toml") == {}


def test_written_settings_state_their_format_and_come_back_whole(tmp_path):
    settings = resolve({"algorithm": "scaffold", "label_by_name": True})
    write_config(tmp_path / "config.toml", settings)
    assert tomllib.loads((tmp_path / "config.toml").read_text())["format"] == 3
    assert resolve({}, read_config(tmp_path / "config.toml")) == settings


def test_a_later_format_is_refused(tmp_path):
    with pytest.raises(FedsentryError, match="has format 4"):
        read_config(written(tmp_path / "config.toml", "format = 4"))


def test_an_earlier_run_that_took_its_labels_from_names_resumes(tmp_path):
    rows = flows(600)
    for name in ("Flood", "Scan"):
        rows.filter(Label=name).drop("Label").write_csv(tmp_path / f"{name}.csv")
    folder = RunFolder(tmp_path / "run")
    fedsentry.train(
        [tmp_path / "Flood.csv", tmp_path / "Scan.csv"],
        folder.path,
        label_by_name=True,
        sites=2,
        rounds=2,
        on_round=lambda *_: folder.ask_to_stop(),
    )
    facts = folder.facts()
    facts["data"]["label"] = "file or folder names"
    written(folder.path / "run.json", json.dumps(facts | {"format": 2}))
    lines = (folder.path / "config.toml").read_text().splitlines(keepends=True)
    kept = [line for line in lines if not line.startswith(("format", "header", "label_by_name"))]
    written(folder.path / "config.toml", "".join(kept))

    assert folder.config()["label_by_name"]
    assert fedsentry.train(out=folder.path, resume=True).summary["rounds"] == 2
    assert not RunFolder(STORED / "format-2/stopped").config()["label_by_name"]


@pytest.mark.parametrize("version", [1, 2])
def test_a_job_of_an_earlier_release_keeps_its_values_at_the_coordinator_and_the_site(tmp_path, version):
    # Both releases gave these records the format 1.
    record = {"format": 1, "id": "1", "settings": as_stored(version)}
    (tmp_path / "jobs").mkdir()
    written(
        tmp_path / "jobs/old.json", json.dumps(record | {"run": "old", "submitted": 0, "state": "stopped"})
    )
    Jobs(tmp_path).resume("old", {})
    settings = Settings.checked(Jobs(tmp_path).named("old").settings)
    simulated = RunFolder(STORED / f"format-{version}/stopped").config()
    assert settings == Settings.checked(simulated | {"as_written": False})
    assert (added_by_format_2(settings) == FIRST_RELEASE) == (version == 1)

    sent = {name: value for name, value in record["settings"].items() if name not in NOT_IN_A_JOB}
    accepted = AcceptedJob.load(written(tmp_path / "job.json", json.dumps(record | {"settings": sent})))
    assert accepted.goes_on_as(job_for("1", "old", settings))


def test_a_job_of_today_is_not_migrated(tmp_path):
    AcceptedJob(id="1", settings={"rounds": 2}).save(tmp_path / "job.json")
    assert AcceptedJob.load(tmp_path / "job.json").settings == {"rounds": 2}


HOSTILE = {
    "lists": ("drop = " + "[" * 5000 + "]" * 5000, "nested too deeply"),
    "tables": ("drop = " + "{a = " * 5000 + "1" + "}" * 5000, "nested too deeply"),
    "key": ("a." * 20_000 + "a = 1", "nested too deeply"),
    "quoted key": ("[" + '"\\"" . ' * 20_000 + "a]", "nested too deeply"),
    "huge": ("# " + "x" * 5_000_000, "over 4 MiB"),
    "long value": ("rounds = [" + "1," * 10_000 + "]", "is not allowed"),
    "digits": ("rounds = " + "1" * 10_000, "is not TOML"),
}


@pytest.mark.parametrize("name", HOSTILE)
def test_a_deep_or_huge_file_is_refused_at_once_and_in_few_words(tmp_path, name):
    text, message = HOSTILE[name]
    began = time.process_time()
    with pytest.raises(FedsentryError, match=message) as refusal:
        fedsentry.inspect(flows(10), config=written(tmp_path / "config.toml", text))
    assert len(str(refusal.value)) < 400
    assert time.process_time() - began < 3


@pytest.mark.parametrize(
    "header", ["[" * 100_000, '{"format": 2, "sha256": "", "about": []}', "1" * 10_000], ids=len
)
def test_a_model_file_with_a_deep_or_odd_header_is_damaged(tmp_path, header):
    safetensors.numpy.save_file({"w": np.zeros(1)}, tmp_path / "model.safetensors", {"fedsentry": header})
    with pytest.raises(FedsentryError, match="is damaged"):
        fedsentry.load(tmp_path / "model.safetensors")


@pytest.mark.parametrize("text", ["[]", '{"a":' * 100_000], ids=["a list", "deep"])
def test_a_runs_odd_json_is_damaged(tmp_path, text):
    for name in ("run.json", "events.jsonl"):
        written(tmp_path / name, text + "\n")
    written(tmp_path / "config.toml", "")
    folder = RunFolder(tmp_path)
    for read in (folder.facts, folder.config, lambda: list(folder.events())):
        with pytest.raises(FedsentryError, match="is damaged"):
            read()
