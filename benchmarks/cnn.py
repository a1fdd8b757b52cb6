"""Training images a second for Schulz's CNN: `python benchmarks/cnn.py [--torch ENV/bin/python]`.

Two parties of 2,000 random images, batch 64, SGD. PyTorch runs as one process on all
cores and as one process a party, in its faster channels-last layout.
"""

import argparse
import os
import statistics
import subprocess
import tempfile
import time

IMAGES, PARTIES, EPOCHS = 2000, 2, 3


def ours():
    import numpy as np

    import fedsentry

    rng = np.random.default_rng(0)
    parties = {n: (rng.random((IMAGES, 28, 28)), rng.integers(10, size=IMAGES)) for n in range(PARTIES)}
    with tempfile.TemporaryDirectory() as out:
        run = fedsentry.train(
            parties,
            out,
            model="cnn",
            recipe="plain",
            site_split="100/0/0",
            test_share=0,
            rounds=4,
            epochs=EPOCHS,
        )
        return PARTIES * IMAGES * EPOCHS / statistics.median(event["seconds"] for event in run.rounds()[1:])


def on_torch(threads):
    import torch
    from torch import nn

    torch.set_num_threads(threads)
    convolutions = (
        nn.Conv2d(1, 32, 3),
        nn.ReLU(),
        nn.Conv2d(32, 64, 3),
        nn.ReLU(),
        nn.MaxPool2d(2),
        nn.Dropout(0.25),
    )
    model = nn.Sequential(*convolutions, nn.Flatten(), nn.Linear(9216, 128), nn.ReLU(), nn.Linear(128, 10))
    model.to(memory_format=torch.channels_last)
    x, y = torch.rand(IMAGES, 1, 28, 28), torch.randint(10, (IMAGES,))
    optimizer, rates = torch.optim.SGD(model.parameters(), 0.01), []
    for _ in range(EPOCHS + 1):
        began = time.perf_counter()
        for images, labels in zip(x.split(64), y.split(64), strict=True):
            nn.functional.cross_entropy(model(images), labels).backward()
            optimizer.step()
            optimizer.zero_grad()
        rates.append(IMAGES / (time.perf_counter() - began))
    return statistics.median(rates[1:])


def torch_rate(python, processes):
    command = [python, __file__, "--as-torch", str(max(1, os.cpu_count() // processes))]
    running = [subprocess.Popen(command, stdout=subprocess.PIPE) for _ in range(processes)]
    return sum(float(each.communicate()[0]) for each in running)


parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--torch", metavar="PYTHON")
parser.add_argument("--as-torch", type=int, help=argparse.SUPPRESS)
arguments = parser.parse_args()
if arguments.as_torch:
    print(on_torch(arguments.as_torch))
else:
    print(f"fedsentry {ours():.0f}")
    if arguments.torch:
        print(f"PyTorch, one process {torch_rate(arguments.torch, 1):.0f}")
        print(f"PyTorch, a process a party {torch_rate(arguments.torch, PARTIES):.0f}")
