"""Synthetic flows of a hospital ward. They show how fedsentry is used, and prove nothing about detection."""

import numpy as np
import polars as pl

# Share of flows, protocol, usual ports, and the typical packets, bytes a packet and seconds of a flow.
_KINDS = {
    "benign": (0.6, "tcp", (1883, 2575, 443, 53), 14, 140, 4.0),
    "port scan": (0.12, "tcp", (22, 23, 80, 443, 1883, 8080), 2, 52, 0.01),
    "publish flood": (0.12, "tcp", (1883,), 160, 260, 2.0),
    "slow connect": (0.08, "tcp", (1883,), 7, 75, 70.0),
    "udp flood": (0.08, "udp", (53, 5683), 240, 500, 1.0),
}


def ward_flows(rows: int, seed: int) -> pl.DataFrame:
    rng, frames = np.random.default_rng(seed), []
    for label, (share, proto, ports, packets, size, seconds) in _KINDS.items():
        count = round(share * rows)
        sent = np.ceil(packets * rng.lognormal(0, 0.9, count))
        flows = {
            "proto": np.where(rng.random(count) < 0.85, proto, "udp"),
            "id.resp_p": rng.choice(ports, count),
            "duration": seconds * rng.lognormal(0, 1.3, count),
            "orig_pkts": sent,
            "orig_ip_bytes": np.round(sent * size * rng.lognormal(0, 0.4, count)),
            "resp_pkts": rng.binomial(sent.astype(int), 0.3 if "flood" in label else 0.7),
        }
        frames.append(pl.DataFrame(flows).with_columns(label=pl.lit(label)))
    return pl.concat(frames)[rng.permutation(sum(map(len, frames)))]
