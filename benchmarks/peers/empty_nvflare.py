"""Empty rounds on NVFlare as it comes: provisioned kits, its job runner, and no setting changed.

python empty_nvflare.py FOLDER SITES ROUNDS   writes the time at which each round ended to FOLDER/ends
"""

import json
import os
import subprocess
import sys
import time
from pathlib import Path

from nvflare import FedJob
from nvflare.apis.dxo import from_shareable
from nvflare.apis.executor import Executor
from nvflare.app_common.abstract.fl_model import FLModel
from nvflare.app_common.workflows.model_controller import ModelController
from nvflare.fuel.flare_api.flare_api import new_secure_session

ADMIN = "admin@example.org"


class Echo(Executor):
    def execute(self, task_name, shareable, fl_ctx, abort_signal):
        return from_shareable(shareable).to_shareable()


class Rounds(ModelController):
    def __init__(self, sites: int, rounds: int, ends: str):
        super().__init__(persistor_id="")
        self.sites, self.rounds, self.ends = sites, rounds, ends

    def run(self):
        ends = []
        for _ in range(self.rounds):
            assert len(self.send_model_and_wait(data=FLModel(params={"x": 0.0}))) == self.sites
            ends.append(time.time())
        Path(self.ends).write_text(json.dumps(ends))


def main(folder, sites, rounds):
    names = [f"site-{n}" for n in range(sites)]
    parties = [{"name": "localhost", "type": "server", "fed_learn_port": 8002}]
    parties += [{"name": name, "type": "client"} for name in names]
    parties += [{"name": ADMIN, "type": "admin", "role": "project_admin"}]
    builders = ("workspace.WorkspaceBuilder", "static_file.StaticFileBuilder", "cert.CertBuilder")
    project = {
        "api_version": 3,
        "name": "empty",
        "participants": [each | {"org": "org"} for each in parties],
        "builders": [
            {"path": f"nvflare.lighter.impl.{each}"} for each in (*builders, "signature.SignatureBuilder")
        ],
    }
    (folder / "project.yml").write_text(json.dumps(project))
    os.environ["PYTHONPATH"] = str(Path(__file__).parent)
    subprocess.run(
        [sys.executable, "-m", "nvflare.cli", "provision", "-p", "project.yml"], cwd=folder, check=True
    )
    kits = folder / "workspace" / "empty" / "prod_00"

    for name in ("localhost", *names):
        role = "client" if name in names else "server"
        command = [sys.executable, "-m", f"nvflare.private.fed.app.{role}.{role}_train", "-m", kits / name]
        command += ["-s", f"fed_{role}.json", "--set", "secure_train=true", "config_folder=config", "org=org"]
        # The one change: the jobs are stored here, and not in the system's temporary folder.
        resources = kits / name / "local" / "resources.json.default"
        resources.write_text(resources.read_text().replace("/tmp/nvflare", str(folder)))
        subprocess.Popen([*command, f"uid={name}"])
        time.sleep(0 if name in names else 5)

    from empty_nvflare import Echo, Rounds  # under a name that the job can import

    job = FedJob("empty", min_clients=sites)
    job.to_server(Rounds(sites, rounds, str(folder / "ends")))
    job.to_clients(Echo())
    job.export_job(str(folder / "jobs"))
    session = new_secure_session(ADMIN, str(kits / ADMIN), timeout=60)
    while len(session.get_system_info().client_info) < sites:
        time.sleep(1)
    session.monitor_job(session.submit_job(str(folder / "jobs" / "empty")))
    session.close()


if __name__ == "__main__":
    main(Path(sys.argv[1]), int(sys.argv[2]), int(sys.argv[3]))
