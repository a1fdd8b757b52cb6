import os
import threading
from pathlib import Path

import jax
import pytest
from hypothesis import HealthCheck, settings
from samples import flows

import fedsentry
from fedsentry.flows import follow
from fedsentry.flows.synthetic import write_ward

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    max_examples=40,
    suppress_health_check=list(HealthCheck),
    database=None,
)
settings.load_profile("seeded")


# Importing fedsentry set this. The commands under test must do so for themselves.
jax.devices()
os.environ.pop("PJRT_NPROC")


@pytest.fixture(scope="session")
def data():
    """The folder of real data sets."""
    if "FEDSENTRY_DATA" not in os.environ:
        pytest.skip("FEDSENTRY_DATA does not name the folder of real data")
    return Path(os.environ["FEDSENTRY_DATA"]).resolve()


@pytest.fixture(scope="session")
def table_file(tmp_path_factory):
    path = tmp_path_factory.mktemp("table") / "flows.csv"
    flows().write_csv(path)
    return path


@pytest.fixture(scope="session")
def trained(table_file, tmp_path_factory):
    return fedsentry.train(table_file, tmp_path_factory.mktemp("trained"), sites=5, rounds=6, epochs=2)


@pytest.fixture(scope="session")
def wards(tmp_path_factory):
    """A folder of synthetic captures: `train/`, `unseen.pcap`, `quiet.pcap` and `rules.toml`."""
    folder = tmp_path_factory.mktemp("wards")
    (folder / "train").mkdir()
    for seed, attack in enumerate(["port_scan", "syn_flood"]):
        write_ward(folder / "train" / f"{seed}.pcap", seed=seed, attacks=[attack], minutes=4)
    write_ward(folder / "quiet.pcap", seed=8, minutes=3)
    rules = write_ward(folder / "unseen.pcap", seed=9, attacks=["port_scan", "syn_flood"], minutes=3)
    (folder / "rules.toml").write_text(rules)
    return folder


@pytest.fixture(scope="session")
def ward_run(wards):
    return fedsentry.train(wards / "train", wards / "run", rules=wards / "rules.toml", split="file", rounds=6)


@pytest.fixture
def followed(tmp_path):
    """An empty file, and the stream that follows it."""
    path = tmp_path / "conn.log"
    path.touch()
    with follow(path) as stream:
        # Closing ends the stream, so a test that would wait for ever fails instead.
        watchdog = threading.Timer(10, stream.close)
        watchdog.start()
        yield path, stream
        watchdog.cancel()
