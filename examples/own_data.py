"""Data of your own, a pair of arrays for each site: `python examples/own_data.py OUT`. The numbers are
synthetic.
"""

import sys

import numpy as np

import fedsentry

rng = np.random.default_rng(0)


def hospital(*kinds):
    y = rng.choice(kinds, 1000)
    return rng.normal(size=(1000, 2)) + 4 * np.c_[y == "flood", y == "scan"], y


# A Polars or pandas frame with a label column, or a path, can stand in for any pair.
sites = {"north": hospital("benign", "flood"), "south": hospital("benign", "scan")}
run = fedsentry.train(sites, out=sys.argv[1], rounds=10)
print(fedsentry.load(run).predict(np.array([[0, 0], [4, 0], [0, 4]]))["prediction"].to_list())
