"""A model of your own: `PYTHONPATH=examples fedsentry train DATA --model own_model:Residual --out run`."""

import jax
import numpy as np


class Residual:
    """A linear model plus one hidden layer. `shape` has window, inputs, hidden and classes."""

    def __init__(self, shape):
        self.shape = shape

    def init(self, rng):
        inputs, hidden, classes = self.shape.inputs, self.shape.hidden, self.shape.classes
        sizes = {"direct": (inputs, classes), "inner": (inputs, hidden), "outer": (hidden, classes)}
        return {name: rng.normal(0, size[0] ** -0.5, size) for name, size in sizes.items()} | {
            "bias": np.zeros(classes)
        }

    def apply(self, params, x, key):
        newest = x[:, -1]
        return (
            newest @ params["direct"]
            + jax.nn.gelu(newest @ params["inner"]) @ params["outer"]
            + params["bias"]
        )
