"""Zeek's `conn_state`: its state machine for TCP as a table, which many connections step through at once."""

from enum import Enum, auto
from functools import cache
from itertools import product
from typing import NamedTuple

import numpy as np
import polars as pl

from fedsentry.flows.clock import Ints
from fedsentry.flows.records import Mask

FIN, SYN, RST, PSH, ACK, URG = 1, 2, 4, 8, 16, 32
"""TCP's flags."""

FAILED_STATES = ["S0", "REJ", "RSTOS0", "RSTRH", "SH", "SHR"]
"""Refused, or never answered."""

# An event is a packet's FIN, SYN, RST and ACK, with two more bits.
_DATA, _FROM_ORIG = 8, 32
NO_EVENT = 64


class _End(Enum):
    """The state of one end. Where Zeek also looks at how an end came to its state, there are several."""

    INACTIVE = auto()
    PARTIAL = auto()
    SYN_SENT = auto()
    SYN_AND_ACK_SENT = auto()
    ESTABLISHED = auto()
    CLOSED = auto()
    RESET = auto()
    RESET_AFTER_SYN = auto()
    RESET_AFTER_FIN = auto()


_SILENT = (_End.INACTIVE, _End.PARTIAL)
_OPENING = (_End.SYN_SENT, _End.SYN_AND_ACK_SENT)
_RESET = (_End.RESET, _End.RESET_AFTER_SYN, _End.RESET_AFTER_FIN)


class _State(NamedTuple):
    orig: _End
    resp: _End
    has_data: bool


# A state is its place in this list. A connection starts in state 0.
_STATES = [_State(*parts) for parts in product(_End, _End, (False, True))]


def events(from_orig: Mask | bool, flags: Ints, has_data: Mask | bool) -> Ints:
    """The event that each packet is. Other protocols than TCP have no `flags`."""
    return flags & (FIN | SYN | RST | ACK) | has_data * _DATA | from_orig * _FROM_ORIG


def step(states: Ints, events: Ints) -> Ints:
    """The state of each connection after one more event."""
    after: Ints = _transitions()[states * (NO_EVENT + 1) + events]
    return after


def states_after(events: Ints, starts: Mask, initial: Ints) -> Ints:
    """The state after each event. `starts` marks each connection's first, and `initial` gives its state."""
    connection = starts.cumsum() - 1
    current = initial.copy()
    states = np.full_like(events, -1)
    states[starts] = initial
    # A connection changes its state a few times at most. Each pass finds the next change of every one.
    rows = np.arange(len(events))
    while len(rows):
        owner = connection[rows]
        before = current[owner]
        after = step(before, events[rows])
        changes = np.flatnonzero(after != before)
        changes = changes[np.diff(owner[changes], prepend=-1) > 0]
        states[rows[changes]] = current[owner[changes]] = after[changes]
        changed_at = np.full_like(current, len(events))
        changed_at[owner[changes]] = rows[changes]
        rows = rows[rows > changed_at[owner]]
    latest_change = np.maximum.accumulate(np.where(states >= 0, np.arange(len(states)), 0))
    return states[latest_change]


def conn_state(proto: pl.Series, states: Ints) -> pl.Series:
    """Zeek's name for each state."""
    table = (proto == "tcp").to_numpy() * 1 + (proto == "udp").to_numpy() * 2
    return _NAMES.gather(table * len(_STATES) + states)


@cache
def _transitions() -> Ints:
    numbers = {state: number for number, state in enumerate(_STATES)}
    return np.array([numbers[_next(state, event)] for state in _STATES for event in range(NO_EVENT + 1)])


def _next(state: _State, event: int) -> _State:
    if event == NO_EVENT:
        return state
    if event & _FROM_ORIG:
        orig, resp = _sends(state.orig, state.resp, event)
    else:
        resp, orig = _sends(state.resp, state.orig, event)
    return _State(orig, resp, state.has_data or event & (_DATA | RST) == _DATA)


def _sends(end: _End, peer: _End, event: int) -> tuple[_End, _End]:
    """The states of the end that sends a packet, and of its peer, after it."""
    if end in _RESET:
        return end, peer
    if end is _End.CLOSED:
        # After an exchange of FINs a RST changes nothing.
        return (_End.RESET_AFTER_FIN if event & RST and peer is not _End.CLOSED else end), peer
    if end is _End.INACTIVE and event & SYN and not event & _FROM_ORIG:
        end = _End.ESTABLISHED
        peer = _End.ESTABLISHED if peer in _OPENING else peer
    if event & RST:
        return (_End.RESET_AFTER_SYN if end is _End.SYN_SENT else _End.RESET), peer
    if event & FIN:
        # Nor does a RST between the two FINs.
        is_exchange = peer is _End.RESET_AFTER_FIN and end in (_End.ESTABLISHED, _End.PARTIAL)
        return _End.CLOSED, (_End.CLOSED if is_exchange else peer)
    return _goes_on(end, peer, event), peer


def _goes_on(end: _End, peer: _End, event: int) -> _End:
    """The state of an end after it sends a packet with neither FIN nor RST."""
    if end is _End.SYN_SENT and event & (ACK | _DATA) == ACK:
        return _End.SYN_AND_ACK_SENT
    if end is _End.PARTIAL and peer is _End.INACTIVE and event & (SYN | ACK) == SYN:
        return _End.SYN_SENT
    if end is not _End.INACTIVE:
        return end
    if event & SYN:
        return _End.SYN_SENT
    if peer in _OPENING and not event & (_DATA | _FROM_ORIG):
        # Some servers acknowledge a SYN before they answer it.
        return end
    # With the other end's SYN-ACK in hand, only this end's SYN was missed.
    return _End.ESTABLISHED if event & ACK and peer is _End.ESTABLISHED else _End.PARTIAL


def _tcp_name(orig: _End, resp: _End, has_data: bool) -> str:
    if resp in _RESET:
        if orig in _OPENING or (orig in _RESET and not has_data):
            return "REJ"
        return "RSTRH" if orig in _SILENT else "RSTR"
    if orig in _RESET:
        if resp not in _SILENT:
            return "RSTO"
        return "RSTOS0" if orig is _End.RESET_AFTER_SYN else "OTH"
    if orig is resp is _End.CLOSED:
        return "SF"
    if orig is _End.CLOSED:
        return "SH" if resp in _SILENT else "S2"
    if resp is _End.CLOSED:
        return "SHR" if orig in _SILENT else "S3"
    if orig in _OPENING and resp is _End.INACTIVE:
        return "S0"
    return "S1" if orig is resp is _End.ESTABLISHED else "OTH"


def _udp_name(orig: _End, resp: _End) -> str:
    if orig is _End.INACTIVE:
        return "OTH" if resp is _End.INACTIVE else "SHR"
    return "S0" if resp is _End.INACTIVE else "SF"


_NAMES = pl.Series(
    "conn_state",
    ["OTH"] * len(_STATES)
    + [_tcp_name(*state) for state in _STATES]
    + [_udp_name(state.orig, state.resp) for state in _STATES],
)
