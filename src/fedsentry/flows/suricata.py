"""The flow events of Suricata's EVE log."""

import re
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import polars as pl

from fedsentry.flows import protocols
from fedsentry.flows.addresses import pack, unpack
from fedsentry.flows.blocks import Blocks
from fedsentry.flows.clock import LATEST_SECOND, Ints
from fedsentry.flows.envelopes import Envelope, read_records
from fedsentry.flows.lines import epoch_seconds, keep_good, leave_out, parse_json
from fedsentry.flows.sides import ONE_WAY
from fedsentry.flows.states import ACK, FIN, NO_EVENT, PSH, RST, SYN, conn_state, events, step

_ETHERNET_HEADER, _VLAN_TAG = 14, 4
_DIRECTIONS = {"orig": "toserver", "resp": "toclient"}
_COUNTS = [f"{unit}_{direction}" for direction in _DIRECTIONS.values() for unit in ("pkts", "bytes")]
_NUMBERS = ("src_port", "dest_port", "icmp_type", "icmp_code")
_FLAGS = {"orig": "tcp_flags_ts", "resp": "tcp_flags_tc"}
_NAMED = {"TCP": protocols.TCP, "UDP": protocols.UDP, "ICMP": protocols.ICMP, "IPV6-ICMP": protocols.ICMP6}
# On a system that has no names for protocols, Suricata writes their numbers.
_PROTOCOLS = _NAMED | {f"{number:03}": number for number in _NAMED.values()}
_FIELDS: dict[str, pl.DataType] = {
    **dict.fromkeys(("event_type", "flow_id", "src_ip", "dest_ip", "proto", "vlan", *_NUMBERS), pl.String()),
    "flow": pl.Struct(dict.fromkeys(("start", "end", *_COUNTS), pl.String)),
    "tcp": pl.Struct(dict.fromkeys(_FLAGS.values(), pl.String)),
}
_MOST_BYTES = 1 << 56
_EVENT_START = re.compile(r'[^{]*\{\s*"timestamp":\s*"[^"]*",[^{]*"event_type":\s*"')
_NETFLOW = "Suricata netflow events, which hold one direction each (add the type flow to eve-log)"
_OTHER = "Suricata events that are not flows"


def is_event(record: Mapping[str, Any]) -> bool:
    """An event keeps its details in an object named after its type, which no flat table does."""
    kind = record.get("event_type")
    has_details = any(isinstance(record.get(name), dict) for name in (str(kind), f"{kind}_info"))
    return has_details and ("timestamp" in record or "@timestamp" in record)


def starts_event(text: str) -> bool:
    """Whether `text` is the start of an event, such as statistics or a packet, too long to be seen whole."""
    return bool(_EVENT_START.match(text))


def read(source: Blocks, envelope: Envelope) -> Iterator[pl.DataFrame]:
    """Yield the flows of an EVE log, and count its other events."""
    for lines in read_records(source, envelope):
        rows = parse_json(lines, _FIELDS)
        rows = leave_out(source, rows, pl.col("event_type") == "netflow", _NETFLOW)
        rows = leave_out(source, rows, pl.col("event_type") != "flow", _OTHER)
        rows = rows.unnest("flow", "tcp").with_columns(
            pl.col(_COUNTS).cast(pl.Int64, strict=False),
            # These may be absent, so one that is present and not a number is put out of range.
            pl.when(pl.col(_NUMBERS).is_not_null()).then(
                pl.col(_NUMBERS).cast(pl.Int64, strict=False).fill_null(-1)
            ),
            pl.col(_FLAGS.values()).str.to_integer(base=16, strict=False).fill_null(0),
            epoch_seconds(pl.col("start", "end")),
        )
        checks = (
            pl.col("event_type", "src_ip", "dest_ip", "proto").is_not_null(),
            pl.col("start", "end").abs() < LATEST_SECOND,
            pl.col(_COUNTS).is_between(0, _MOST_BYTES),
            pl.col(_NUMBERS).fill_null(0).is_between(0, 65_535),
        )
        yield _flows(keep_good(source, rows, checks, "an event in Suricata's format"))


def _flows(rows: pl.DataFrame) -> pl.DataFrame:
    number = pl.col("proto").str.to_uppercase().replace_strict(_PROTOCOLS, default=0, return_dtype=pl.Int64)
    counterpart = pl.coalesce(
        pl.when(number == proto).then(pl.col("icmp_type").replace_strict(pairs, default=None))
        for proto, pairs in protocols.COUNTERPARTS.items()
    )
    # The tags are a list, or in older logs one number.
    frame_header = _ETHERNET_HEADER + _VLAN_TAG * pl.col("vlan").str.count_matches(r"\d+").fill_null(0)
    counts = {}
    for side, direction in _DIRECTIONS.items():
        packets = pl.col(f"pkts_{direction}")
        counts[f"{side}_pkts"] = packets
        counts[f"{side}_ip_bytes"] = (pl.col(f"bytes_{direction}") - packets * frame_header).clip(0)
    columns: dict[str, str | pl.Expr | pl.Series] = {
        "ts": "start",
        "uid": "flow_id",
        "id.orig_h": _shortest_form(rows["src_ip"]),
        "id.orig_p": pl.coalesce("icmp_type", "src_port", 0),
        "id.resp_h": _shortest_form(rows["dest_ip"]),
        "id.resp_p": pl.coalesce(counterpart, "icmp_code", "dest_port", 0),
        "proto": number.replace_strict(protocols.NAMES, default=protocols.OTHER_NAME, return_dtype=pl.String),
        "duration": (pl.col("end") - pl.col("start")).round(6).clip(0),
    }
    flows = rows.select(**columns, **counts)
    state = conn_state(flows["proto"], _states(rows))
    flows = flows.insert_column(flows.get_column_index("orig_pkts"), state)
    return flows.with_columns(_one_way(rows), flow_kind=pl.lit("connection"))


def _states(rows: pl.DataFrame) -> Ints:
    """Suricata logs which flags each side sent, but not when. Take them in their usual order."""
    states = np.zeros(rows.height, np.int64)
    flags = {side: rows[name].to_numpy() for side, name in _FLAGS.items()}
    for phase in (SYN, ACK, FIN, RST):
        for side, direction in _DIRECTIONS.items():
            has_data = flags[side] & PSH > 0
            if phase == ACK:
                # The ACK flag of a side that closed may have come on its FIN or RST alone.
                sent = (rows[f"pkts_{direction}"].to_numpy() > 0) & (
                    has_data | (flags[side] & (FIN | RST) == 0)
                )
            else:
                sent = flags[side] & phase > 0
            event = events(side == "orig", flags[side] & phase, has_data & (phase == ACK))
            states = step(states, np.where(sent, event, NO_EVENT))
    return states


def _one_way(rows: pl.DataFrame) -> pl.Series:
    opened_and_sent = SYN | ACK | PSH
    is_conversation = pl.any_horizontal(pl.col(_FLAGS.values()) & opened_and_sent == opened_and_sent)
    is_silent = pl.any_horizontal(pl.col("pkts_toserver", "pkts_toclient") == 0)
    return rows.select(pl.when(is_conversation).then(is_silent).alias(ONE_WAY)).to_series()


def _shortest_form(addresses: pl.Series) -> pl.Series:
    """Suricata writes every zero of an IPv6 address; Zeek does not."""
    ipv6 = addresses.filter(addresses.str.contains(":", literal=True)).unique()
    forms = {text: unpack(packed) for text in ipv6 if (packed := pack(text))}
    return addresses.replace(forms) if forms else addresses
