"""Community ID, version 1: the hash by which Zeek, Suricata and a SIEM find the same flow."""

import base64
import hashlib
import struct

import polars as pl

from fedsentry.flows.addresses import pack
from fedsentry.flows.protocols import COUNTERPARTS, ICMP, ICMP6, TCP, UDP

_ENDPOINTS = ("proto", "id.orig_h", "id.orig_p", "id.resp_h", "id.resp_p")
_SEED = b"\0\0"


def with_community_id(flows: pl.DataFrame) -> pl.DataFrame:
    """Add `community_id`, null for anything but TCP, UDP and ICMP. It costs a hash for each row."""
    ports = pl.col("id.orig_p", "id.resp_p").cast(pl.Int64, strict=False)
    endpoints = flows.select(_ENDPOINTS).with_columns(ports)
    ids = [_community_id(*row) for row in endpoints.iter_rows()]
    return flows.with_columns(pl.Series("community_id", ids, pl.String))


def _community_id(proto: str, orig_h: str, orig_p: int, resp_h: str, resp_p: int) -> str | None:
    if not (orig_h and resp_h):
        return None
    one, other = (pack(orig_h), orig_p), (pack(resp_h), resp_p)
    number = {"tcp": TCP, "udp": UDP, "icmp": ICMP6 if len(one[0]) == 16 else ICMP}.get(proto)
    if number is None or not all(
        host and port is not None and 0 <= port <= 0xFFFF for host, port in (one, other)
    ):
        return None
    two_way = number not in COUNTERPARTS or orig_p in COUNTERPARTS[number]
    if two_way and other < one:
        one, other = other, one
    message = _SEED + one[0] + other[0] + struct.pack(">BxHH", number, one[1], other[1])
    return "1:" + base64.b64encode(hashlib.sha1(message, usedforsecurity=False).digest()).decode("ascii")
