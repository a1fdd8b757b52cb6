"""The defaults beside XGBoost on the pooled rows: `python benchmarks/quality.py DATA_FOLDER`. Needs xgboost.

Both read the same columns and are scored on the same test rows. XGBoost trains on all other rows,
the sites' validation and test rows included.
"""

import argparse
import tempfile
from pathlib import Path

import numpy as np
from sklearn.metrics import f1_score
from xgboost import XGBClassifier

from fedsentry.simulation.federation import Federation
from fedsentry.simulation.inputs import table_for
from fedsentry.simulation.simulate import simulate
from fedsentry.traffic.labels import classes_for
from fedsentry.training.recipes import resolve

SAMPLE = "ciciomt2024/sample-39col.csv.gz"
SETS = {
    "attack": (SAMPLE, "attack"),
    "category": (SAMPLE, "category"),
    "binary": (SAMPLE, "binary"),
    "official": ("ciciomt2024/official/test", "attack"),
    "trafficdata": ("iomt-trafficdata/sample.csv", "attack"),
    "iot23": ("zeek/iot23-conn.log.labeled.gz", "binary"),
    "mqttset": ("captures/labelled", "binary"),
}


def federated(table, settings):
    with tempfile.TemporaryDirectory() as folder:
        test = simulate(table, settings, Path(folder), False)["test"]
    return test["weighted_f1"], test["macro_f1"]


def pooled(table, settings):
    classes = classes_for(table.labels, settings.task, settings.benign)
    federation = Federation.of(table, classes, settings, Path())
    columns, test = federation.plan.card.encoder.columns, federation.partition.test
    words = [
        table.cells.words[name].rank("dense").to_numpy() for name in columns if name in table.cells.words
    ]
    x = np.column_stack([table.cells.numbers_of(columns), *words]).astype(np.float32).clip(-1e30, 1e30)
    known, y = np.unique(np.delete(classes.index, test), return_inverse=True)
    trees = XGBClassifier(n_estimators=200, max_depth=8, learning_rate=0.1).fit(np.delete(x, test, axis=0), y)
    predicted = known[trees.predict(x[test])]
    return [f1_score(classes.index[test], predicted, average=average) for average in ("weighted", "macro")]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--sets", default=",".join(SETS))
    parser.add_argument("--entrants", default="xgboost,dirichlet:0.5,dirichlet:0.1,iid")
    parser.add_argument("--seeds", default="0,1,2")
    parser.add_argument(
        "--set", action="append", default=[], metavar="KEY=VALUE", help="a setting of fedsentry"
    )
    arguments = parser.parse_args()
    for name in arguments.sets.split(","):
        path, task = SETS[name]
        given = {"task": task} | dict(each.split("=") for each in arguments.set)
        table = table_for(resolve(given), arguments.data / path, None)
        for entrant in arguments.entrants.split(","):
            run, split = (pooled, "dirichlet:0.5") if entrant == "xgboost" else (federated, entrant)
            scores = [
                run(table, resolve(given | {"split": split, "seed": seed}))
                for seed in arguments.seeds.split(",")
            ]
            (weighted, macro), each = np.mean(scores, axis=0), " ".join(f"{macro:.3f}" for _, macro in scores)
            print(
                f"{name:12} {entrant:14} weighted F1 {weighted:.3f}  macro F1 {macro:.3f}  ({each})",
                flush=True,
            )


if __name__ == "__main__":
    main()
