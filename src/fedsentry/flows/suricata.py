"""The flow events of Suricata's EVE log."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import polars as pl

from fedsentry.flows import protocols
from fedsentry.flows.addresses import pack, unpack
from fedsentry.flows.blocks import Blocks
from fedsentry.flows.clock import Ints
from fedsentry.flows.lines import epoch_seconds, keep_good, parse_json, read_lines
from fedsentry.flows.states import RESP_SHIFT, conn_state, signs

_ETHERNET_HEADER, _VLAN_TAG = 14, 4
_DIRECTIONS = {"orig": "toserver", "resp": "toclient"}
_COUNTS = [f"{unit}_{direction}" for direction in _DIRECTIONS.values() for unit in ("pkts", "bytes")]
_NUMBERS = ("src_port", "dest_port", "icmp_type", "icmp_code")
_PROTOCOLS = {
    "TCP": protocols.TCP,
    "UDP": protocols.UDP,
    "ICMP": protocols.ICMP,
    "IPv6-ICMP": protocols.ICMP6,
}
_FIELDS: dict[str, pl.DataType] = {
    **dict.fromkeys(("event_type", "flow_id", "src_ip", "dest_ip", "proto", *_NUMBERS), pl.String()),
    "vlan": pl.List(pl.String),
    "flow": pl.Struct(dict.fromkeys(("start", "end", *_COUNTS), pl.String)),
    "tcp": pl.Struct(dict.fromkeys(("tcp_flags_ts", "tcp_flags_tc"), pl.String)),
}


def is_event(record: Mapping[str, Any]) -> bool:
    """An event keeps its details in an object named after its type, which no flat table does."""
    return "timestamp" in record and isinstance(record.get(str(record.get("event_type"))), dict)


def read(source: Blocks) -> Iterator[pl.DataFrame]:
    for lines in read_lines(source):
        events = parse_json(lines, _FIELDS)
        is_other = (events["event_type"] != "flow").fill_null(False)
        source.tally.left_out += {"Suricata events that are not flows": int(is_other.sum())}
        events = events.filter(~is_other).unnest("flow", "tcp")
        events = events.with_columns(
            pl.col(_COUNTS).cast(pl.Int64, strict=False),
            # These may be absent, so one that is present and not a number is put out of range.
            pl.when(pl.col(_NUMBERS).is_not_null()).then(
                pl.col(_NUMBERS).cast(pl.Int64, strict=False).fill_null(-1)
            ),
            pl.col("tcp_flags_ts", "tcp_flags_tc").str.to_integer(base=16, strict=False).fill_null(0),
            epoch_seconds(pl.col("start", "end")),
        )
        good = pl.all_horizontal(
            pl.col("event_type", "src_ip", "dest_ip", "proto", "start", "end", *_COUNTS).is_not_null(),
            pl.col(_NUMBERS).fill_null(0).is_between(0, 65_535),
        )
        yield _flows(keep_good(source, events, good, "an event in Suricata's format"))


def _flows(events: pl.DataFrame) -> pl.DataFrame:
    number = pl.col("proto").replace_strict(_PROTOCOLS, default=0, return_dtype=pl.Int64)
    counterpart = pl.coalesce(
        pl.when(number == proto).then(pl.col("icmp_type").replace_strict(pairs, default=None))
        for proto, pairs in protocols.COUNTERPARTS.items()
    )
    frame_header = _ETHERNET_HEADER + _VLAN_TAG * pl.col("vlan").list.len().fill_null(0)
    counts = {}
    for side, direction in _DIRECTIONS.items():
        packets = pl.col(f"pkts_{direction}")
        counts[f"{side}_pkts"] = packets
        counts[f"{side}_ip_bytes"] = (pl.col(f"bytes_{direction}") - packets * frame_header).clip(0)
    columns: dict[str, str | pl.Expr | pl.Series] = {
        "ts": "start",
        "uid": "flow_id",
        "id.orig_h": _shortest_form(events["src_ip"]),
        "id.orig_p": pl.coalesce("icmp_type", "src_port", 0),
        "id.resp_h": _shortest_form(events["dest_ip"]),
        "id.resp_p": pl.coalesce(counterpart, "icmp_code", "dest_port", 0),
        "proto": number.replace_strict(protocols.NAMES, default=protocols.OTHER_NAME, return_dtype=pl.String),
        "duration": (pl.col("end") - pl.col("start")).round(6).clip(0),
    }
    flows = events.select(**columns, **counts)
    seen = (
        _signs(events, "toserver", "tcp_flags_ts") | _signs(events, "toclient", "tcp_flags_tc") << RESP_SHIFT
    )
    state = conn_state(flows["proto"], seen)
    return flows.insert_column(flows.get_column_index("orig_pkts"), state).with_columns(
        flow_kind=pl.lit("connection")
    )


def _signs(events: pl.DataFrame, direction: str, flags: str) -> Ints:
    return np.where(events[f"pkts_{direction}"].to_numpy() > 0, signs(events[flags].to_numpy()), 0)


def _shortest_form(addresses: pl.Series) -> pl.Series:
    """Suricata writes every zero of an IPv6 address; Zeek does not."""
    ipv6 = addresses.filter(addresses.str.contains(":", literal=True)).unique()
    forms = {text: unpack(packed) for text in ipv6 if (packed := pack(text))}
    return addresses.replace(forms) if forms else addresses
