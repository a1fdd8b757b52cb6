"""Label flows by address, port and time, since real captures mix attacks with normal traffic."""

import ipaddress
import re
from bisect import bisect_right
from collections.abc import Callable, Sequence
from datetime import datetime
from functools import partial
from itertools import accumulate
from pathlib import Path
from threading import Lock
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from fedsentry.errors import FedsentryError, listing, suggestion
from fedsentry.flows import protocols
from fedsentry.flows.addresses import pack
from fedsentry.flows.clock import LATEST_SECOND
from fedsentry.toml_file import read_toml

_ORIG_H, _RESP_H, _MAC = "id.orig_h", "id.resp_h", "orig_l2_addr"


class Rule(NamedTuple):
    """A label, the condition for it, and where the user wrote them."""

    label: str
    condition: pl.Expr
    where: str


class Rules:
    """Rules in the file's order, and the label of the flows that meet none. Threads may share them."""

    def __init__(self, rules: Sequence[Rule], default: str | None) -> None:
        self.rules = tuple(rules)
        self.default = default
        self._lock = Lock()
        self._met: set[int] = set()
        """The rules whose condition some flow met."""
        self._used: set[int] = set()
        """The rules that gave some flow its label."""

    def label(self, flows: pl.DataFrame) -> pl.Series:
        """Give each flow the label of the first rule that it matches, else the default, else null."""
        needed = {name for rule in self.rules for name in rule.condition.meta.root_names()}
        if missing := sorted(needed - set(flows.columns)):
            raise FedsentryError(
                f"The label rules need {listing(missing)}, which the input lacks. "
                "Give captures or flow logs that have them, or change the rules."
            )
        no_rule = len(self.rules)
        first = np.full(flows.height, no_rule)
        met = set()
        for number, rule in enumerate(self.rules):
            matches = flows.select(rule.condition.fill_null(False)).to_series().to_numpy()
            if matches.any():
                met.add(number)
                first[matches & (first == no_rule)] = number
        with self._lock:
            self._met |= met
            self._used |= set(np.flatnonzero(np.bincount(first)).tolist())
        labels = [*(rule.label for rule in self.rules), self.default]
        return pl.Series("label", labels, pl.String).gather(first)

    def unmatched(self) -> list[str]:
        """Say, a sentence each, which rules have labelled no flow in all the calls of `label` so far."""
        sentences = []
        with self._lock:
            for number, rule in enumerate(self.rules):
                name = f"The label {rule.label!r} in {rule.where}"
                if number not in self._met:
                    sentences.append(f"{name} matches no flow. Check its addresses, ports and times.")
                elif number not in self._used:
                    sentences.append(f"{name} is never given: earlier rules take all its flows. Move it up.")
        return sentences


def read_rules(path: str | Path) -> Rules:
    """Read a TOML file of `[[rule]]` tables and an optional `default` label."""
    document = read_toml(path, "rules file")
    _check_keys(document, ["default", "rule"], str(path))
    tables, default = document.get("rule", []), document.get("default")
    if not isinstance(tables, list) or not all(isinstance(table, dict) for table in tables):
        raise FedsentryError(f"In {path}, 'rule' is not a list of tables. Start each rule with [[rule]].")
    if default is None and not tables:
        raise FedsentryError(f'{path} labels nothing. Add a [[rule]], or default = "benign".')
    if default is not None and not _is_label(default):
        raise FedsentryError(
            f'In {path}, the default is {str(default)[:80]!r}. Give a label, as in default = "benign".'
        )
    return Rules([_rule(table, f"rule {n} of {path}") for n, table in enumerate(tables, 1)], default)


def _is_label(value: object) -> bool:
    return isinstance(value, str) and bool(value.strip())


def _check_keys(table: dict[str, Any], known: list[str], where: str) -> None:
    for key in table:
        if key not in known:
            raise FedsentryError(f"Unknown key {key!r} in {where}. {suggestion(key, known)}")


def _rule(table: dict[str, Any], where: str) -> Rule:
    _check_keys(table, ["label", *_CONDITIONS], where)
    if not _is_label(label := table.pop("label", None)):
        raise FedsentryError(f'There is no label in {where}. Add one, as in label = "scan".')
    if not table:
        raise FedsentryError(f"There is no condition in {where}. Add one of: {listing(_CONDITIONS)}.")
    conditions = [_condition(key, given, where) for key, given in table.items()]
    if "start" in table and "end" in table and _seconds(table["start"]) >= _seconds(table["end"]):
        raise FedsentryError(f"In {where}, start is not before end. Swap or mend them.")
    return Rule(label, pl.all_horizontal(conditions), where)


def _condition(key: str, given: object, where: str) -> pl.Expr:
    parse, build, expected = _CONDITIONS[key]
    values = []
    for one in given if isinstance(given, list) and given and key not in ("start", "end") else [given]:
        try:
            values.append(parse(one))
        except ValueError as error:
            raise FedsentryError(f"In {where}, {key} is {str(one)[:80]!r}. Give {expected}.") from error
    return build(values)


def _network(given: object) -> tuple[bytes, bytes]:
    network = ipaddress.ip_network(str(given).strip(), strict=False)
    return _in_order(network.network_address.packed), _in_order(network.broadcast_address.packed)


def _in_order(packed: bytes) -> bytes:
    """Make all IPv4 addresses sort before those of IPv6."""
    return bytes([len(packed)]) + packed


def _in_networks(columns: tuple[str, ...], networks: list[tuple[bytes, bytes]]) -> pl.Expr:
    # A rule may list thousands of addresses, so they are searched by halves.
    lows, highs = zip(*sorted(networks), strict=True)
    reach = [b"", *accumulate(highs, max)]

    def is_inside(text: str | None) -> bool:
        address = _in_order(pack(text))
        return address <= reach[bisect_right(lows, address)]

    def within(addresses: pl.Series) -> pl.Series:
        return addresses.is_in([text for text in addresses.unique() if is_inside(text)])

    return pl.any_horizontal(pl.col(name).cast(pl.String).map_batches(within, pl.Boolean) for name in columns)


def _ports(given: object) -> tuple[int, int]:
    first, dash, last = str(given).partition("-")
    low = int(first)
    high = int(last) if dash else low
    if not 0 <= low <= high <= 65_535:
        raise ValueError(given)
    return low, high


def _in_ranges(columns: tuple[str, ...], ranges: list[tuple[int, int]]) -> pl.Expr:
    lows, highs = (pl.lit(pl.Series(sorted(ends))) for ends in zip(*ranges, strict=True))
    ports = [pl.col(name).cast(pl.Int64, strict=False).fill_null(-1) for name in columns]
    # A port is in a range if more ranges have begun than have ended.
    return pl.any_horizontal(
        lows.search_sorted(port, "right") > highs.search_sorted(port, "left") for port in ports
    )


def _proto(given: object) -> str:
    if str(given).lower() not in (*protocols.NAMES.values(), protocols.OTHER_NAME):
        raise ValueError(given)
    return str(given).lower()


def _mac(given: object) -> str:
    mac = str(given).lower().replace("-", ":")
    if not re.fullmatch(r"[0-9a-f]{2}(:[0-9a-f]{2}){5}", mac):
        raise ValueError(given)
    return mac


def _seconds(given: object) -> float:
    if isinstance(given, str):
        given = datetime.fromisoformat(given)
    if isinstance(given, datetime) and given.tzinfo is not None:
        return given.timestamp()
    if isinstance(given, int | float) and not isinstance(given, bool) and abs(given) < LATEST_SECOND:
        return float(given)
    raise ValueError(given)


_ADDRESS = 'an IP address or a network, as in "10.0.0.0/24"'
_PORT = 'a port from 0 to 65535 or a range, as in "1-1024"'
_TIME = "a time with its zone, as in 2024-05-01T12:00:00Z, or seconds since 1970"
_TS = pl.col("ts").cast(pl.Float64, strict=False)
# For each key: how one value is read, how the values become a condition, and what a value should be.
_CONDITIONS: dict[str, tuple[Callable[[object], Any], Callable[[list[Any]], pl.Expr], str]] = {
    "address": (_network, partial(_in_networks, (_ORIG_H, _RESP_H)), _ADDRESS),
    "source": (_network, partial(_in_networks, (_ORIG_H,)), _ADDRESS),
    "target": (_network, partial(_in_networks, (_RESP_H,)), _ADDRESS),
    "port": (_ports, partial(_in_ranges, ("id.orig_p", "id.resp_p")), _PORT),
    "source_port": (_ports, partial(_in_ranges, ("id.orig_p",)), _PORT),
    "target_port": (_ports, partial(_in_ranges, ("id.resp_p",)), _PORT),
    "source_mac": (_mac, pl.col(_MAC).cast(pl.String).is_in, 'a MAC address, as in "02:00:00:00:00:01"'),
    "proto": (_proto, pl.col("proto").cast(pl.String).is_in, "tcp, udp, icmp, arp or unknown_transport"),
    "start": (_seconds, lambda times: _TS.ge(times[0]), _TIME),
    "end": (_seconds, lambda times: _TS.lt(times[0]), _TIME),
}
