"""Time each Python call, the first time and again: `python benchmarks/calls.py DATA_FOLDER`.

The large table is the test files of CICIoMT2024's 45-column edition, and the small one every fiftieth of
its rows. The kernel cache starts empty. Each training runs 3 rounds of one epoch.
"""

import os
import sys
import tempfile
import time
from itertools import count
from pathlib import Path

import polars as pl

import fedsentry

work = tempfile.TemporaryDirectory()
os.environ["XDG_CACHE_HOME"] = work.name
data, numbers = Path(sys.argv[1]), count()
large = pl.concat(
    [
        pl.read_csv(each, infer_schema_length=None).with_columns(label=pl.lit(each.name.split("_test")[0]))
        for each in sorted(data.glob("ciciomt2024/official/test/*"))
    ],
    how="vertical_relaxed",
)
small = large.gather_every(50)


def fresh(suffix=""):
    return Path(work.name, f"{next(numbers)}{suffix}")


def timed(name, call, inputs=(small, large)):
    seconds = []
    for each in inputs:
        for _ in range(2):
            began = time.perf_counter()
            result = call(each)
            seconds.append(time.perf_counter() - began)
    print(f"{name:28}" + "".join(f"{each:9.3f}" for each in seconds), flush=True)
    return result


def train(**settings):
    return lambda rows: fedsentry.train(rows, fresh(), rounds=3, epochs=1, **settings)


def main():
    from fedsentry.algorithms import ALGORITHMS

    print(f"{'seconds':28}{len(small):>7,} rows, again{len(large):>7,} rows, again")
    timed("inspect", fedsentry.inspect)
    run = timed("train", train())
    detector = timed("load", fedsentry.load, [run])
    for method in ("predict", "predict_proba", "calibrated"):
        timed(method, getattr(detector, method))
    timed("predict, one row", detector.predict, [small.head(1)])
    timed("explain, a tenth", lambda rows: detector.explain(rows.gather_every(10)))
    timed("alerts", lambda rows: list(detector.alerts(rows)))
    timed("save", lambda _: detector.save(fresh()), [None])
    timed("to_onnx", lambda _: detector.to_onnx(fresh()), [None])
    captures = data / "captures/wikipedia.pcap", data / "captures/labelled"
    timed("write_flows", lambda each: fedsentry.write_flows(each, fresh(".csv")), captures)
    grid = {"algorithms": ["fedavg", "fedprox"], "repeats": 1, "rounds": 3, "epochs": 1}
    timed("compare, two runs", lambda rows: fedsentry.compare(rows, fresh(), **grid))
    variants = [{"model": "mlp"}, {"model": "linear"}, {"window": 4}, {"epsilon": 3}]
    for settings in variants + [{"algorithm": name} for name in ALGORITHMS if name != "fedavg"]:
        timed("train " + " ".join(f"{key}={value}" for key, value in settings.items()), train(**settings))


with work:
    main()
