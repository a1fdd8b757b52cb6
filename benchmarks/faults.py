"""What faulty sites do to the six-category model: `python benchmarks/faults.py SAMPLE [--seed N]`."""

import argparse
import tempfile

import numpy as np
import polars as pl

import fedsentry

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("sample", help="the merged CICIoMT2024 sample")
parser.add_argument("--seed", type=int, default=0)
parser.add_argument("--parts", default="gfedprox,default,rare,three")
parser.add_argument(
    "--rows", default="test", choices=["test", "validation"], help="tune on validation rows only"
)
arguments = parser.parse_args()
parts = arguments.parts.split(",")


def run(data=arguments.sample, **settings):
    with tempfile.TemporaryDirectory() as folder:
        return fedsentry.train(data, folder, task="category", seed=arguments.seed, **settings).summary


def report(name, summary):
    sites = summary["sites"].values()
    faulty = [site["n0"] for site in sites if site["fault"] and site["n0"] is not None]
    healthy = [site["n0"] for site in sites if not site["fault"] and site["n0"] is not None]
    refused = sum(site["rounds"]["rejected"] for site in sites if not site["fault"])
    scores = summary[arguments.rows]
    print(
        f"{name:28} weighted F1 {scores['weighted_f1']:.3f}  Recon F1 "
        f"{scores['per_class']['Recon']['f1']:.3f}"
        f"  lowest faulty n0 {min(faulty, default=np.nan):.2f}  highest healthy n0 "
        f"{max(healthy, default=np.nan):.2f}"
        f"  healthy updates rejected {refused}",
        flush=True,
    )


def faults(name, kinds, count, **settings):
    report(f"{name}, no fault", run(**settings))
    for kind in kinds:
        report(f"{name}, {kind}:{count}", run(fault=f"{kind}:{count}", **settings))


if "gfedprox" in parts:
    faults("gfedprox", ["flip", "noise", "sign", "scale", "nan"], 4, algorithm="gfedprox")
if "default" in parts:
    faults("default", ["sign", "scale", "nan"], 4)
if "rare" in parts:
    # One site has every Recon row; all other rows are dealt evenly, which makes that site stand out most.
    table = pl.read_csv(arguments.sample, infer_schema_length=None)
    anywhere = pl.Series(np.random.default_rng(arguments.seed).integers(20, size=table.height))
    table = table.with_columns(
        site=pl.when(pl.col("attack_type").str.contains("Recon")).then(0).otherwise(anywhere)
    )
    for gate in ("none", "wide"):
        report(f"one has Recon, gate {gate}", run(table, split="column:site", gate=gate))
if "three" in parts:
    faults("three sites", ["sign", "scale"], 1, sites=3)
