"""Empty rounds on Flower's deployment runtime as it comes, without TLS. Needs `pip install flwr`.

python empty_flower.py FOLDER SITES ROUNDS   writes the time at which each round ended to FOLDER/ends
"""

import json
import os
import shutil
import subprocess
import sys
import time
from pathlib import Path

from flwr.app import Message, RecordDict
from flwr.clientapp import ClientApp
from flwr.serverapp import ServerApp

site_app = ClientApp()
server_app = ServerApp()
PROJECT = """
[project]
name = "empty"
version = "1.0.0"

[tool.flwr.app]
publisher = "benchmark"

[tool.flwr.app.components]
serverapp = "empty_flower:server_app"
clientapp = "empty_flower:site_app"

[tool.flwr.app.config]
sites = {}
rounds = {}
ends = "{}"
"""


@site_app.train()
def echo(message, context):
    return Message(RecordDict(), reply_to=message)


@server_app.main()
def coordinate(grid, context):
    config, ends = context.run_config, []
    while len(nodes := list(grid.get_node_ids())) < config["sites"]:
        time.sleep(1)
    for _ in range(config["rounds"]):
        replies = list(grid.send_and_receive([Message(RecordDict(), node, "train") for node in nodes]))
        assert sum(not each.has_error() for each in replies) == len(nodes)
        ends.append(time.time())
    Path(config["ends"]).write_text(json.dumps(ends))


def main(folder, sites, rounds):
    os.environ |= {"FLWR_TELEMETRY_ENABLED": "0", "FLWR_DISABLE_UPDATE_CHECK": "1", "FLWR_HOME": str(folder)}
    os.environ["PATH"] = f"{Path(sys.executable).parent}:{os.environ['PATH']}"
    (app := folder / "app").mkdir()
    shutil.copy(__file__, app)
    (app / "pyproject.toml").write_text(PROJECT.format(sites, rounds, folder / "ends"))
    (folder / "config.toml").write_text('[superlink.here]\naddress = "127.0.0.1:8000"\ninsecure = true\n')
    subprocess.Popen(["flower-superlink", "--insecure", "--disable-runtime-dependency-installation"])
    time.sleep(10)
    for n in range(sites):
        subprocess.Popen(
            ["flower-supernode", "--insecure", "--superlink=127.0.0.1:8000", f"--port={9100 + n}"]
        )
    subprocess.run(["flwr", "run", app, "here", "--stream"], check=True)


if __name__ == "__main__":
    main(Path(sys.argv[1]), int(sys.argv[2]), int(sys.argv[3]))
