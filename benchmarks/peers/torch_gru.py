import torch
from job import HIDDEN

torch.set_num_threads(1)  # faster than two on a model this small


class Detector(torch.nn.Module):
    def __init__(self, features, classes):
        super().__init__()
        self.recurrent, self.out = (
            torch.nn.GRU(features, HIDDEN, batch_first=True),
            torch.nn.Linear(HIDDEN, classes),
        )

    def forward(self, x):
        _, last = self.recurrent(x)
        return self.out(last[0])

    def loss(self, x, y):
        return torch.nn.functional.cross_entropy(self(x), y.long())

    def metrics(self, x, y):  # pfl asks for it
        return {}

    @torch.inference_mode()
    def predict(self, x):
        return torch.cat([self(block).argmax(dim=1) for block in torch.from_numpy(x).split(4096)])
