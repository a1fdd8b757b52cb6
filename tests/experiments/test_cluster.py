import os
import subprocess
import sys

import pytest
from samples import COMMAND, flows, model_bytes

import fedsentry

# Runs in a network namespace of its own, in which Ray can reach nothing but loopback.
TWO_NODES = """
import pathlib, subprocess, sys, time
subprocess.run(["ip", "link", "set", "lo", "up"], check=True)
from ray.cluster_utils import Cluster

out, cluster = pathlib.Path(sys.argv[1]), Cluster()
try:
    common = {"node_ip_address": "127.0.0.1", "num_cpus": 1, "object_store_memory": 100_000_000}
    cluster.add_node(include_dashboard=False, **common)
    second = cluster.add_node(**common)
    with subprocess.Popen([*sys.argv[2:], "--out", out, "--ray", cluster.address]) as compare:
        while len(list(out.glob("runs/*/*/seed-*"))) < 2 and compare.poll() is None:
            time.sleep(0.02)
        print(len(list(out.glob("runs/*/*/seed-*"))), file=open(out.with_name("at_kill"), "w"), flush=True)
        cluster.remove_node(second, allow_graceful=False)
finally:
    cluster.shutdown()
sys.exit(compare.returncode)
"""


@pytest.mark.slow
@pytest.mark.skipif(os.geteuid() != 0, reason="making a network namespace needs root")
def test_two_ray_nodes_give_the_same_models_though_one_is_killed(tmp_path):
    pytest.importorskip("ray")
    flows().write_csv(table := tmp_path / "flows.csv")
    grid = ["--algorithms", "fedavg,scaffold", "--repeats", "6", "--sites", "3", "--rounds", "10"]
    command = [
        "unshare",
        "--net",
        sys.executable,
        "-c",
        TWO_NODES,
        tmp_path / "ray",
        *COMMAND,
        "compare",
        table,
        *grid,
    ]
    subprocess.run(command, check=True, timeout=300, env=os.environ | {"RAY_USAGE_STATS_ENABLED": "0"})
    assert int((tmp_path / "at_kill").read_text()) < 10
    here = fedsentry.compare(
        table, tmp_path / "here", algorithms=["fedavg", "scaffold"], repeats=6, sites=3, rounds=10
    )
    for name in here.runs["folder"]:
        assert model_bytes(tmp_path / "ray" / name) == model_bytes(here.path / name)
