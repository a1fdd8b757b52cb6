import random
from itertools import accumulate, pairwise

import polars as pl
import pytest

from fedsentry.flows import clock, windows
from fedsentry.flows.context import Context


def random_flows(seed):
    draw, now = random.Random(seed), 10_000
    for _ in range(400):
        now += draw.choices([0, 1, -3, 30, 3_000], [30, 60, 5, 2, 0.3])[0]
        yield {
            "ts": float(now),
            "duration": draw.choice([0.0, 2.0]),
            "id.orig_h": draw.choice(["0.0.0.0", "10.0.0.1", "10.0.0.2", "::1"]),
            "id.resp_h": f"10.0.0.{draw.randrange(8)}",
            "id.resp_p": draw.randrange(12),
            "proto": draw.choice(["tcp", "udp", "arp"]),
            "conn_state": draw.choice(["SF", "S0", "REJ", "OTH"]),
            "orig_l2_addr": draw.choice("aab"),
            "arp_replies": 0,
        }


def naive_context(flows, most_rows):
    now = list(accumulate((flow["ts"] + flow["duration"] for flow in flows), max))

    def window(i, rows, seconds):
        rows = [j for j in rows if j <= i][-most_rows:]
        return [flows[j] for j in rows if now[j] > now[i] - seconds]

    def failed(some):
        return sum(flow["conn_state"] in ("S0", "REJ") for flow in some) / len(some)

    claims = [i for i, flow in enumerate(flows) if flow["proto"] == "arp" and flow["id.orig_h"] != "0.0.0.0"]
    for i, flow in enumerate(flows):
        near = [
            f for f in window(i, range(len(flows)), 60) if (f["proto"] == "arp") == (flow["proto"] == "arp")
        ]
        sent = [f for f in near if f["id.orig_h"] == flow["id.orig_h"]]
        received = [f for f in near if f["id.resp_h"] == flow["id.resp_h"]]
        claimed = window(i, claims, 3_600) if i in claims else []
        macs = [f["orig_l2_addr"] for f in claimed if f["id.orig_h"] == flow["id.orig_h"]]
        yield {
            "ctx_orig_flows": len(sent),
            "ctx_orig_peers": len({f["id.resp_h"] for f in sent}),
            "ctx_orig_ports": len({f["id.resp_p"] for f in sent}),
            "ctx_orig_failed_share": failed(sent),
            "ctx_resp_flows": len(received),
            "ctx_resp_peers": len({f["id.orig_h"] for f in received}),
            "ctx_resp_failed_share": failed(received),
            "ctx_mac_changes": sum(one != other for one, other in pairwise(macs)),
            "ctx_macs_per_ip": len(set(macs)),
            "ctx_ips_per_mac": len(
                {f["id.orig_h"] for f in claimed if f["orig_l2_addr"] == flow["orig_l2_addr"]}
            ),
        }


@pytest.mark.parametrize(
    ("seed", "most_rows", "chunk"), [(0, 10_000, 400), (1, 10_000, 7), (2, 25, 400), (3, 25, 9)]
)
def test_context_matches_a_naive_look_backwards(monkeypatch, seed, most_rows, chunk):
    monkeypatch.setattr(windows, "WINDOW_ROWS", most_rows)
    flows, context = list(random_flows(seed)), Context()
    found = pl.concat(context.add(part) for part in pl.DataFrame(flows).iter_slices(chunk))
    assert found.select("^ctx_.*$").to_dicts() == list(naive_context(flows, most_rows))


def test_the_window_slides_again_after_a_time_from_the_future(read, zeek_log):
    header, row = zeek_log
    flows, _ = read(header + row(4_000_000_000) + b"".join(map(row, range(clock.MEMORY + 100))))
    assert flows["ctx_orig_flows"][-1] == 60
