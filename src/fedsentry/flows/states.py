"""Zeek's `conn_state`, from what each side of a connection has sent.

A side's signs are four bits. `seen` holds the originator's in its low half and the responder's above.
"""

import numpy as np
import polars as pl

from fedsentry.flows.clock import Ints

FIN, SYN, RST, PSH, ACK, URG = 1, 2, 4, 8, 16, 32
"""TCP's flags. The first three are signs too."""
MORE = 8
"""The sign of any packet but a bare SYN."""
RESP_SHIFT = 4
ALL_SEEN = range(1 << 2 * RESP_SHIFT)

FAILED_STATES = ["S0", "REJ", "RSTOS0", "RSTRH", "SH", "SHR"]
"""Refused, or never answered."""


def signs(flags: Ints) -> Ints:
    """The signs that a packet with these TCP flags gives (0 for other protocols)."""
    more: Ints = np.where(flags & (FIN | SYN | RST | ACK) == SYN, 0, MORE)
    return flags & (FIN | SYN | RST) | more


def sides(seen: int) -> tuple[int, int]:
    return seen & (1 << RESP_SHIFT) - 1, seen >> RESP_SHIFT


def conn_state(proto: pl.Series, seen: Ints) -> pl.Series:
    table = (proto == "tcp").to_numpy() * 1 + (proto == "udp").to_numpy() * 2
    return _STATES.gather(table * len(ALL_SEEN) + seen)


def _tcp_state(orig: int, resp: int) -> str:
    # Zeek counts a side whose start it missed as silent until that side closes.
    orig_active, resp_active = orig & ~MORE, resp & ~MORE
    if resp & RST:
        if orig & SYN and not resp & SYN:
            return "REJ"
        return "RSTR" if orig_active else "RSTRH"
    if orig & RST:
        if resp_active:
            return "RSTO"
        return "RSTOS0" if orig & SYN else "OTH"
    if orig & resp & FIN:
        return "SF"
    if orig & FIN:
        return "S2" if resp_active else "SH"
    if resp & FIN:
        return "S3" if orig_active else "SHR"
    if orig & resp & SYN:
        return "S1"
    return "S0" if orig & SYN and not resp else "OTH"


def _udp_state(orig: int, resp: int) -> str:
    if orig:
        return "SF" if resp else "S0"
    return "SHR" if resp else "OTH"


_STATES = pl.Series(
    "conn_state",
    ["OTH"] * len(ALL_SEEN)
    + [state(*sides(seen)) for state in (_tcp_state, _udp_state) for seen in ALL_SEEN],
)
