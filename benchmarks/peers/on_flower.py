"""Needs `pip install torch 'flwr[simulation]'`."""

import os
from pathlib import Path

os.environ |= {
    "FLWR_TELEMETRY_ENABLED": "0",
    "FLWR_DISABLE_UPDATE_CHECK": "1",
    "RAY_USAGE_STATS_ENABLED": "0",
}
os.environ["PYTHONPATH"] = str(Path(__file__).parent)  # for Ray's workers

import torch
from flwr import app, clientapp, serverapp, simulation
from flwr.serverapp.strategy import FedAvg
from job import BATCH, RATE, Job, arrays
from torch_gru import Detector

job = Job()
files, shape = job.site_files, (job.features, job.classes)
site_app, server_app = clientapp.ClientApp(), serverapp.ServerApp()


def holding(record):
    model = Detector(*shape)
    model.load_state_dict(record.to_torch_state_dict())
    return model


@site_app.train()
def local_epoch(message, context):
    model = holding(message.content["arrays"])
    x, y = map(torch.from_numpy, arrays(files[context.node_config["partition-id"]]))
    optimizer, order = torch.optim.SGD(model.parameters(), lr=RATE), torch.randperm(len(x))
    for batch in zip(x[order].split(BATCH), y[order].split(BATCH), strict=True):
        model.loss(*batch).backward()
        optimizer.step()
        optimizer.zero_grad()
    content = app.RecordDict(
        {"arrays": app.ArrayRecord(model.state_dict()), "metrics": app.MetricRecord({"num-examples": len(x)})}
    )
    return app.Message(content, reply_to=message)


def score(round_, record):
    if round_ > 0:
        job.finish_round(holding(record).predict(job.x_test))


@server_app.main()
def coordinate(grid, _):
    everyone = FedAvg(fraction_evaluate=0.0, min_train_nodes=len(files), min_available_nodes=len(files))
    everyone.start(
        grid, app.ArrayRecord(Detector(*shape).state_dict()), num_rounds=job.rounds, evaluate_fn=score
    )


ray = {"init_args": {"_node_ip_address": "127.0.0.1"}, "client_resources": {"num_cpus": 1, "num_gpus": 0}}
simulation.run_simulation(server_app, site_app, num_supernodes=len(files), backend_config=ray)
