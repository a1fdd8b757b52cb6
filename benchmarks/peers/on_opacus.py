"""Seconds for one private epoch: `on_opacus.py ROWS INPUTS hooks|ghost`. Needs `pip install torch opacus`.

The model is the GRU at window 1 written as dense layers, which is far faster in Opacus than its DPGRU.
Batches are cut straight from tensors, so no time goes to a data loader.
"""

import statistics
import sys
import time

import torch
from opacus import PrivacyEngine

torch.set_num_threads(1)
rows, inputs, mode, steps = int(sys.argv[1]), int(sys.argv[2]), sys.argv[3], 8


class Detector(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.update, self.new, self.head = (
            torch.nn.Linear(*size) for size in ((inputs, 32), (inputs, 32), (32, 6))
        )

    def forward(self, x):
        return self.head(torch.sigmoid(-self.update(x)) * torch.tanh(self.new(x)))


x, y, model, loss = (
    torch.rand(rows, inputs),
    torch.randint(6, (rows,)),
    Detector(),
    torch.nn.CrossEntropyLoss(),
)
model, optimizer, *rest = PrivacyEngine().make_private(
    module=model,
    optimizer=torch.optim.SGD(model.parameters(), lr=0.01),
    criterion=loss,
    data_loader=torch.utils.data.DataLoader(torch.utils.data.TensorDataset(x, y), batch_size=rows // steps),
    noise_multiplier=4.0,
    max_grad_norm=1.0,
    grad_sample_mode=mode,
)
loss, seconds = rest[0] if mode == "ghost" else loss, []
for _ in range(4):
    began = time.perf_counter()
    for _ in range(steps):
        drawn = torch.rand(rows) < 1 / steps
        optimizer.zero_grad()
        loss(model(x[drawn]), y[drawn]).backward()
        optimizer.step()
    seconds.append(time.perf_counter() - began)
print(statistics.median(seconds[1:]))
