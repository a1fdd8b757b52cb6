"""What is counted of a flow's packets, and the columns that come of it.

Counters are integers and merge in any grouping, so a flow does not depend on how its packets were batched.
"""

from collections.abc import Callable

import numpy as np
import polars as pl

from fedsentry.flows import protocols
from fedsentry.flows.addresses import unpack
from fedsentry.flows.clock import SECOND, Ints
from fedsentry.flows.links import NO_MAC
from fedsentry.flows.protocols import ARP, TCP
from fedsentry.flows.records import Records, run_starts
from fedsentry.flows.sides import ONE_WAY
from fedsentry.flows.states import ACK, FIN, PSH, RST, SYN, URG, conn_state

_FLAGS = {
    "syn_pkts": SYN,
    "ack_pkts": ACK,
    "fin_pkts": FIN,
    "rst_pkts": RST,
    "psh_pkts": PSH,
    "urg_pkts": URG,
}
_ARP_OPERATIONS = {"arp_requests": 1, "arp_replies": 2}
_ENDPOINTS = [f"{end}_{part}" for end in ("src", "dst") for part in ("high", "low", "port", "mac")]
_FROM_FIRST_PACKET = ["connection", "slice", "born_time", "proto", "version", "from_orig", *_ENDPOINTS]
_SIDES = ("orig", "resp")
_MICROSECOND = SECOND // 10**6
# Sums of squared microseconds would overflow within a day, so they are kept in two parts.
_LOW_BITS = 28
_NEVER = np.iinfo(np.int64).max


def count(packets: Records) -> Records:
    """Count the packets of each flow. They come grouped by `connection` and `slice`."""
    length, payload, gap = packets["length"], packets["payload"], packets["gap"]
    tcp, arp, flags = packets["proto"] == TCP, packets["proto"] == ARP, packets["flags"]
    gap_squared = (np.maximum(gap, 0) // _MICROSECOND) ** 2
    each = {
        name: packets[name] for name in (*_FROM_FIRST_PACKET, "state", "one_way", "deadline", "continues")
    }
    each |= {name: tcp & (flags & flag > 0) for name, flag in _FLAGS.items()}
    each |= {name: arp & (flags == operation) for name, operation in _ARP_OPERATIONS.items()}
    each |= {
        "earliest": packets["time"],
        "latest": packets["time"],
        "data_pkts": payload > 0,
        "length_min": length,
        "length_max": length,
        "length_squares": length * length,
        "gaps": gap >= 0,
        "gap_min": np.where(gap >= 0, gap, _NEVER),
        "gap_max": gap,
        "gap_sum": np.maximum(gap, 0),
        "gap_squares_high": gap_squared >> _LOW_BITS,
        "gap_squares_low": gap_squared & (1 << _LOW_BITS) - 1,
    }
    in_sequence = tcp & (flags & RST == 0) & ((payload > 0) | (flags & (SYN | FIN) > 0))
    start = packets["sequence"] + (flags & SYN > 0)
    for side, sent in zip(_SIDES, (packets["from_orig"] == 1, packets["from_orig"] == 0), strict=True):
        each |= {
            f"{side}_pkts": sent,
            f"{side}_ip_bytes": length * sent,
            f"{side}_payload": payload * sent,
            f"{side}_start": np.where(sent & in_sequence, start, -1),
            f"{side}_end": np.where(sent & in_sequence, start + payload, -1),
        }
    return merge(each)


def merge(counters: Records) -> Records:
    """Merge neighbouring rows of the same flow, the earlier one first."""
    heads = np.flatnonzero(run_starts(counters["connection"], counters["slice"]))
    return {name: _MERGES.get(name, _sum)(column, heads) for name, column in counters.items()}


def _sum(column: Ints, heads: Ints) -> Ints:
    return np.diff(column.cumsum(dtype=np.int64)[_tails(column, heads)], prepend=0)


def _tails(column: Ints, heads: Ints) -> Ints:
    return np.append(heads[1:] - 1, len(column) - 1)


def _first_known(column: Ints, heads: Ints) -> Ints:
    known = np.append(np.flatnonzero(column >= 0), len(column))
    rows: Ints = np.minimum(known[np.searchsorted(known, heads)], _tails(column, heads))
    return column[rows]


def _last_known(column: Ints, heads: Ints) -> Ints:
    return _first_known(column[::-1], (len(column) - 1 - _tails(column, heads))[::-1])[::-1]


_MERGES: dict[str, Callable[[Ints, Ints], Ints]] = {
    **dict.fromkeys(_FROM_FIRST_PACKET, lambda column, heads: column[heads]),
    **dict.fromkeys(("state", "one_way", "deadline"), lambda column, heads: column[_tails(column, heads)]),
    **dict.fromkeys(("earliest", "length_min", "gap_min"), np.minimum.reduceat),
    **dict.fromkeys(("latest", "length_max", "gap_max"), np.maximum.reduceat),
    **dict.fromkeys(("orig_start", "resp_start"), _first_known),
    **dict.fromkeys(("orig_end", "resp_end"), _last_known),
}


def as_flows(counters: Records, sliced: bool) -> pl.DataFrame:
    """Turn finished counters into rows of the flow table."""
    orig, resp = _endpoint(counters, "src", "dst"), _endpoint(counters, "dst", "src")
    proto = pl.Series(counters["proto"]).replace_strict(protocols.NAMES, default=protocols.OTHER_NAME)
    duration = (counters["latest"] - counters["earliest"]) / SECOND
    seconds, nanoseconds = np.divmod(counters["earliest"], SECOND)
    born, number = pl.Series(counters["born_time"] // _MICROSECOND), pl.Series(counters["connection"])
    flows = pl.DataFrame(
        {
            "ts": seconds + nanoseconds / SECOND,
            "uid": "C" + born.cast(pl.String) + "-" + number.cast(pl.String),
            "id.orig_h": _ip_text(orig, counters["version"]),
            "id.orig_p": orig["port"],
            "id.resp_h": _ip_text(resp, counters["version"]),
            "id.resp_p": resp["port"],
            "proto": proto,
            "duration": duration,
            **{f"{side}_bytes": _payload_bytes(counters, side) for side in _SIDES},
            "conn_state": conn_state(proto, counters["state"]),
            **{name: counters[name] for side in _SIDES for name in (f"{side}_pkts", f"{side}_ip_bytes")},
            **{name: counters[name] for name in (*_FLAGS, "data_pkts", *_ARP_OPERATIONS)},
            **_statistics(counters),
            "orig_l2_addr": _mac_text(orig["mac"]),
            "resp_l2_addr": _mac_text(resp["mac"]),
            ONE_WAY: _one_way(counters),
        }
    )
    if sliced:
        return flows.with_columns(flow_kind=pl.lit("slice"))
    # Zeek logs no payload for a connection without duration, and a shared column must not tell the source.
    payloads = pl.when(pl.col("duration") > 0).then(pl.col("orig_bytes", "resp_bytes"))
    return flows.with_columns(payloads, flow_kind=pl.lit("connection"))


def _one_way(counters: Records) -> pl.Series:
    one_way = counters["one_way"] == 1
    has_data = (counters["proto"] == TCP) & (counters["data_pkts"] > 0)
    is_conversation = (counters["continues"] > 0) | (has_data & ~one_way)
    return pl.Series(one_way).set(pl.Series(~is_conversation), None)


def _endpoint(counters: Records, if_from_orig: str, otherwise: str) -> Records:
    return {
        part: np.where(
            counters["from_orig"], counters[f"{if_from_orig}_{part}"], counters[f"{otherwise}_{part}"]
        )
        for part in ("high", "low", "port", "mac")
    }


def _payload_bytes(counters: Records, side: str) -> Ints:
    """Payload without retransmissions: the span of TCP's sequence numbers, as in Zeek."""
    carried, start = counters[f"{side}_payload"], counters[f"{side}_start"]
    # Sequence numbers wrap at 4 GB, so only the difference from the bytes carried can be trusted.
    repeated = (carried - (counters[f"{side}_end"] - start)).astype(np.int32)
    return np.where(start >= 0, carried - repeated.clip(0, None), carried).clip(0, None)


def _statistics(counters: Records) -> dict[str, pl.Series]:
    packets = counters["orig_pkts"] + counters["resp_pkts"]
    length_mean = (counters["orig_ip_bytes"] + counters["resp_ip_bytes"]) / packets
    gaps = np.maximum(counters["gaps"], 1)
    gap_mean = counters["gap_sum"] / gaps / SECOND
    gap_squares = (counters["gap_squares_high"] * 2.0**_LOW_BITS + counters["gap_squares_low"]) / 1e12
    statistics = {
        "ip_len_min": counters["length_min"],
        "ip_len_max": counters["length_max"],
        "ip_len_mean": length_mean,
        "ip_len_std": np.sqrt(np.maximum(counters["length_squares"] / packets - length_mean**2, 0)),
        "iat_min": np.where(counters["gaps"], counters["gap_min"], 0) / SECOND,
        "iat_max": np.maximum(counters["gap_max"], 0) / SECOND,
        "iat_mean": gap_mean,
        "iat_std": np.where(gaps > 1, np.sqrt(np.maximum(gap_squares / gaps - gap_mean**2, 0)), 0),
    }
    return {name: pl.Series(values) for name, values in statistics.items()}


_OCTETS = pl.Series([str(octet) for octet in range(256)])


def _ip_text(address: Records, version: Ints) -> pl.Series:
    octets = [_OCTETS.gather(address["low"] >> shift & 255) for shift in (24, 16, 8, 0)]
    text = pl.select(pl.concat_str(map(pl.lit, octets), separator=".")).to_series()
    rows = np.flatnonzero(version == 6)
    if not len(rows):
        return text
    packed = np.stack([address["high"][rows], address["low"][rows]], axis=1).astype(">i8").tobytes()
    return text.scatter(rows, [unpack(packed[at : at + 16]) for at in range(0, len(packed), 16)])


def _mac_text(macs: Ints) -> pl.Series:
    distinct, rows = np.unique(macs, return_inverse=True)
    text = [None if mac == NO_MAC else mac.to_bytes(6).hex(":") for mac in distinct.tolist()]
    return pl.Series(text, dtype=pl.String).gather(rows)
