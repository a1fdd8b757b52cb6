import os
from pathlib import Path

import jax
import pytest
from hypothesis import HealthCheck, settings
from samples import flows

import fedsentry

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
