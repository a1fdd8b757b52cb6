"""Decide which connection each packet belongs to, with Zeek's timeouts."""

import numpy as np
import polars as pl

from fedsentry.flows.clock import SECOND, Ints
from fedsentry.flows.protocols import ARP, TCP, UDP
from fedsentry.flows.records import Mask, Records, concat, run_starts, size, take
from fedsentry.flows.states import ACK, FIN, NO_EVENT, RST, SYN, events, states_after

BRIEF = 5 * SECOND
"""How long an unanswered TCP attempt, a closed TCP connection and an ARP exchange are kept."""
TCP_IDLE = 300 * SECOND
OTHER_IDLE = 60 * SECOND

# Beside the ports below 1024: MQTT, HL7, RDP, CoAP, HTTP and DICOM.
_SERVICE_PORTS = (1883, 8883, 2575, 3389, 5683, 5684, 8000, 8080, 8443, 2761, 2762, 11112)
_INHERITED = ("connection", "born", "born_time", "orig_is_lower")

# What a side has sent is four bits, its signs: FIN, SYN, RST, and this for any packet but a bare SYN.
_MORE = 8
# A connection's `signs` hold the lower endpoint's in their low half, and the other's above.
_UPPER_SHIFT = 4
_SIDES = [divmod(signs, 1 << _UPPER_SHIFT) for signs in range(1 << 2 * _UPPER_SHIFT)]
_ONE_WAY = np.array([0 in sides for sides in _SIDES], np.int64)
_ATTEMPT = np.array([sorted(sides) == [0, SYN] for sides in _SIDES])
_CLOSED = np.array([bool((one | other) & RST or one & other & FIN) for one, other in _SIDES])
_CLOSING = np.array([bool((one | other) & (RST | FIN)) for one, other in _SIDES])


class Connections:
    """The open connections, each remembered by its latest packet."""

    def __init__(self) -> None:
        self._latest: Records = {}

    def assign(self, packets: Records) -> Records:
        """Return `packets`, which have a `number` and a `clock`, grouped by connection and with more columns.

        `connection`, `born` and `born_time` are the number, clock and time of the connection's first packet.
        `from_orig` is the packet's direction, and `gap` the time since the packet before it (-1 if none).
        As of that packet, `state` is the connection's state, `one_way` whether only one side has sent, and
        `expires` the clock at which it ends. `continues` marks TCP that goes on from the packet before.
        """
        remembered = size(self._latest)
        rows = concat([self._latest, _as_first_packets(packets)])
        endpoints = _first_with_same_endpoints(rows)
        order = np.argsort(endpoints, kind="stable")
        rows, new_endpoints = take(rows, order), run_starts(endpoints[order])

        starts = _connection_starts(rows, new_endpoints)
        first = np.maximum.accumulate(np.where(starts, np.arange(len(starts)), 0))
        rows |= {name: rows[name][first] for name in _INHERITED}
        rows["signs"] = _running_union(rows["signs"], first)
        rows["expires"] = _expiry(rows)
        from_orig = rows["from_lower"] == rows["orig_is_lower"]
        is_new = order >= remembered
        sent = events(from_orig, rows["flags"] * (rows["proto"] == TCP), rows["payload"] > 0)
        rows["state"] = states_after(np.where(is_new, sent, NO_EVENT), starts, rows["state"][starts])
        self._latest = take(rows, np.roll(new_endpoints, -1))

        rows["gap"] = np.where(starts, -1, np.diff(rows["time"], prepend=0).clip(0, TCP_IDLE))
        rows["from_orig"] = from_orig.astype(np.int64)
        rows["one_way"] = _ONE_WAY[rows["signs"]]
        rows["continues"] = (~starts & _continues(rows)).astype(np.int64)
        return take(rows, is_new) if remembered else rows

    def expire(self, now: int) -> None:
        if self._latest:
            self._latest = take(self._latest, self._latest["expires"] >= now)

    def trim(self, most: int) -> tuple[Ints, int]:
        """Forget all but the `most` connections that expire last. Return those kept, and the excess."""
        excess = max(size(self._latest) - most, 0)
        if excess:
            order = np.lexsort((self._latest["connection"], self._latest["expires"]))
            self._latest = take(self._latest, order[excess:])
        return self._latest["connection"], excess


def _as_first_packets(packets: Records) -> Records:
    """Add the columns that each packet would have if it were the first of its connection."""
    proto, arp = packets["proto"], packets["proto"] == ARP
    from_lower = np.ones(len(proto), np.bool_)
    for part in ("port", "low", "high"):
        src, dst = packets[f"src_{part}"], packets[f"dst_{part}"]
        from_lower = np.where(src == dst, from_lower, src < dst)
    # An ARP row is one sender's claim to an address, so it has only one direction.
    from_lower |= arp
    flags = np.where(arp, 0, packets["flags"])
    to_client = _is_service(packets["src_port"]) & ~_is_service(packets["dst_port"])
    is_answer = np.where(flags & SYN, flags & ACK > 0, ((proto == TCP) | (proto == UDP)) & to_client)
    signs = flags & (FIN | SYN | RST) | np.where(flags & (FIN | SYN | RST | ACK) == SYN, 0, _MORE)
    return packets | {
        "from_lower": from_lower.astype(np.int64),
        "orig_is_lower": (from_lower != is_answer).astype(np.int64),
        "connection": packets["number"],
        "born": packets["clock"],
        "born_time": packets["time"],
        "expires": packets["clock"],
        "signs": signs << np.where(from_lower, 0, _UPPER_SHIFT),
        "state": np.zeros_like(proto),
    }


def _continues(rows: Records) -> Mask:
    """Mark the ACKs that start where the row before ended. Scans and floods have none."""
    used = np.roll(rows["payload"] + (rows["flags"] & SYN > 0), 1)
    advance = np.diff(rows["sequence"], prepend=0) & 0xFFFF_FFFF
    acknowledges = (rows["proto"] == TCP) & (rows["flags"] & (SYN | RST | ACK) == ACK)
    continues: Mask = acknowledges & (used > 0) & (advance == used)
    return continues


def _is_service(port: Ints) -> Mask:
    return (port < 1024) | np.isin(port, _SERVICE_PORTS, kind="table")


def _first_with_same_endpoints(rows: Records) -> Ints:
    from_lower = rows["from_lower"] == 1
    key = {}
    for part in ("high", "low", "port"):
        src, dst = rows[f"src_{part}"], rows[f"dst_{part}"]
        key[f"lower_{part}"], key[f"upper_{part}"] = (
            np.where(from_lower, src, dst),
            np.where(from_lower, dst, src),
        )
    # Fewer columns group faster.
    ports = key.pop("lower_port") << 16 | key.pop("upper_port")
    key["rest"] = (
        np.where(rows["proto"] == ARP, rows["src_mac"], ports) << 12 | rows["proto"] << 3 | rows["version"]
    )
    first = pl.DataFrame(key).with_row_index().select(pl.col("index").first().over(list(key)))
    return first.to_series().to_numpy().astype(np.int64)


def _idle_timeout(proto: Ints) -> Ints:
    return np.select([proto == TCP, proto == ARP], [TCP_IDLE, BRIEF], OTHER_IDLE)


def _expiry(rows: Records) -> Ints:
    idle = np.where(_CLOSED[rows["signs"]], BRIEF, _idle_timeout(rows["proto"]))
    return np.where(_ATTEMPT[rows["signs"]], rows["born"] + BRIEF, rows["clock"] + idle)


def _connection_starts(rows: Records, new_endpoints: Mask) -> Mask:
    silence = np.diff(rows["clock"], prepend=0)
    starts: Mask = new_endpoints | (silence > _idle_timeout(rows["proto"]))

    # Whether TCP starts afresh depends on all that came since its last start, which takes a loop.
    # The loop visits only the packets at which it could.
    opens = _ATTEMPT[rows["signs"]]
    doubtful = ~starts & (rows["proto"] == TCP) & ((silence > BRIEF) | opens | np.roll(opens, 1))
    heads = np.flatnonzero(starts | doubtful)
    seen = np.bitwise_or.reduceat(rows["signs"], heads).tolist()
    born = rows["born"][heads].tolist()
    runs = np.flatnonzero(doubtful[heads])
    at = heads[runs]
    attempt, closed, closing = _ATTEMPT.tolist(), _CLOSED.tolist(), _CLOSING.tolist()
    fresh = []
    for run, late, opening in zip(
        runs.tolist(), (silence[at] > BRIEF).tolist(), opens[at].tolist(), strict=True
    ):
        before = seen[run - 1]
        if (
            (attempt[before] and born[run] > born[run - 1] + BRIEF)
            or (closed[before] and late)
            or (closing[before] and opening)
        ):
            fresh.append(run)
        else:
            seen[run] |= before
            born[run] = born[run - 1]
    starts[heads[fresh]] = True
    return starts


def _running_union(bits: Ints, first: Ints) -> Ints:
    """OR each row's bits with those of the rows from `first` up to it."""
    union, reach = bits.astype(np.uint8), np.arange(len(bits)) - first
    step, longest = 1, reach.max()
    while step <= longest:
        union[step:] |= union[:-step] * (reach[step:] >= step)
        step *= 2
    return union.astype(np.int64)
