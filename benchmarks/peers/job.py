"""The job that speed.py wrote, as each peer's script sees it: `on_PEER.py FOLDER ROUNDS`."""

import sys
import time
from pathlib import Path

import numpy as np

HIDDEN, BATCH, RATE = 64, 64, 0.01


def arrays(path):
    with np.load(path) as file:
        return file["x"], file["y"]


class Job:
    def __init__(self):
        folder, self.rounds = Path(sys.argv[1]), int(sys.argv[2])
        self.site_files = sorted(folder.glob("site-*.npz"))
        self.x_test, self.y_test = arrays(folder / "test.npz")
        self.features, self.classes = self.x_test.shape[-1], int(self.y_test.max()) + 1

    def finish_round(self, predicted):
        accuracy = np.mean(np.asarray(predicted) == self.y_test)
        print(f"round [{time.perf_counter()}, {accuracy}]", flush=True)
