import errno
import itertools
import os
import shutil
import signal
import subprocess
import time

import pytest
from samples import COMMAND, cli, flows, model_bytes

import fedsentry
from fedsentry import FedsentryError
from fedsentry.runs.folder import RunFolder
from fedsentry.runs.storage import save_arrays

STATEFUL = {
    "sites": 2,
    "rounds": 2,
    "hidden": 16,
    "algorithm": "scaffold",
    "server_rule": "fedadam",
    "server_lr": 0.01,
    "threads": 1,
}


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def test_a_disk_that_fills_at_any_write_loses_nothing(tmp_path, monkeypatch):
    expected, real = model_bytes(fedsentry.train(flows(), tmp_path / "whole", **STATEFUL)), os.fsync
    for failing in itertools.count():
        writes = itertools.count()

        def fsync(descriptor, failing=failing, writes=writes):
            if next(writes) == failing:
                os.ftruncate(descriptor, os.fstat(descriptor).st_size - 20)
                raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

        monkeypatch.setattr(os, "fsync", fsync)
        try:
            fedsentry.train(flows(), tmp_path / str(failing), **STATEFUL)
            break
        except FedsentryError as error:
            assert "No space left" in str(error)
        monkeypatch.setattr(os, "fsync", real)
        run = fedsentry.train(flows(), tmp_path / str(failing), resume=True, **STATEFUL)
        assert model_bytes(run) == expected
        assert [event["round"] for event in run.rounds()] == [1, 2]
    assert failing >= 12


def test_a_process_killed_again_and_again_ends_with_the_same_model(table_file, tmp_path):
    settings = STATEFUL | {"rounds": 120, "threads": 2}
    arguments = [
        "train",
        table_file,
        "--out",
        tmp_path / "run",
        "--resume",
        *(f"--set={k}={v}" for k, v in settings.items()),
    ]
    for rounds in (1, 30):
        with subprocess.Popen([*COMMAND, *map(str, arguments)], stdout=subprocess.DEVNULL) as process:
            while len(list(RunFolder(tmp_path / "run").rounds())) < rounds and process.poll() is None:
                time.sleep(0.003)
            process.kill()
        assert process.returncode == -signal.SIGKILL
    assert cli("train", "--out", tmp_path / "run", "--resume").returncode == 0
    assert model_bytes(tmp_path / "run") == model_bytes(
        fedsentry.train(table_file, tmp_path / "whole", **settings)
    )
    assert [event["round"] for event in RunFolder(tmp_path / "run").rounds()] == list(range(1, 121))


@pytest.mark.skipif(not hasattr(os, "sched_setaffinity"), reason="needs CPU affinity")
def test_one_core_gives_the_same_model_as_all(table_file, tmp_path):
    settings = ["--sites", 3, "--rounds", 2, "--window", 3, "--set", "hidden=256", "--set", "batch=512"]
    cores = os.sched_getaffinity(0)
    os.sched_setaffinity(0, {min(cores)})  # the child inherits it
    try:
        cli("train", table_file, "--out", tmp_path / "one", *settings)
    finally:
        os.sched_setaffinity(0, cores)
    cli("train", table_file, "--out", tmp_path / "all", *settings)
    assert model_bytes(tmp_path / "one") == model_bytes(tmp_path / "all")


def test_out_never_overwrites_anything(trained, table_file):
    before = contents(trained.path), contents(table_file.parent)
    for out, resume in [
        (trained.path, False),
        (table_file.parent, False),
        (table_file.parent, True),
        (table_file, True),
    ]:
        with pytest.raises(FedsentryError, match="Choose another --out"):
            fedsentry.train(table_file, out, resume=resume)
    assert (contents(trained.path), contents(table_file.parent)) == before


def test_a_resume_refuses_other_settings_other_data_and_a_second_process(trained):
    with pytest.raises(FedsentryError, match="began with seed = 0, not 1"):
        fedsentry.train(out=trained.path, resume=True, seed=1)
    with pytest.raises(FedsentryError, match="data is not what"):
        fedsentry.train(flows(seed=1), trained.path, resume=True)
    with RunFolder(trained.path).locked(), pytest.raises(FedsentryError, match="Another process"):
        fedsentry.train(out=trained.path, resume=True)


@pytest.mark.parametrize(
    "damage",
    [
        lambda b: b"",
        lambda b: b[: len(b) // 2],
        lambda b: b[:-9] + bytes([b[-9] ^ 1]) + b[-8:],
        lambda b: b.replace(b"Flood", b"Fl00d"),
        lambda b: b"text",
    ],
)
def test_a_damaged_model_file_is_refused(damage, trained, tmp_path):
    (tmp_path / "model.safetensors").write_bytes(damage(model_bytes(trained)))
    with pytest.raises(FedsentryError, match="is damaged"):
        fedsentry.load(tmp_path)


def test_a_file_from_a_later_release_asks_for_an_upgrade(tmp_path):
    save_arrays(tmp_path / "model.safetensors", {}, 99, "{}")
    with pytest.raises(FedsentryError, match=r"format 99.*Upgrade"):
        fedsentry.load(tmp_path)


def test_the_model_file_alone_is_enough_to_detect(trained, tmp_path):
    alone = shutil.copy(trained.path / "model.safetensors", tmp_path / "copy.bin")
    assert fedsentry.load(alone).predict(flows()).equals(fedsentry.load(trained).predict(flows()))
