"""Features of the flows just before a flow. Scans, floods and ARP spoofing do not show in a single one."""

import numpy as np
import polars as pl

from fedsentry.flows.clock import LATEST_SECOND, SECOND, Clock, Ints
from fedsentry.flows.states import FAILED_STATES
from fedsentry.flows.windows import MOST_NEW_ROWS, History, Windows

FLOW_SECONDS = 60
# A host announces its address far more rarely than it opens a connection.
CLAIM_SECONDS = 3_600

_ORIG, _RESP, _MAC = pl.col("id.orig_h"), pl.col("id.resp_h"), pl.col("orig_l2_addr")
_IS_ARP = pl.col("proto") == "arp"


class Context:
    """Adds the `ctx_` columns to the successive chunks of one flow table."""

    def __init__(self) -> None:
        self._clock = Clock()
        self._flows = History(FLOW_SECONDS)
        self._claims = History(CLAIM_SECONDS)

    def add(self, flows: pl.DataFrame) -> pl.DataFrame:
        return pl.concat(self._add(part) for part in flows.iter_slices(MOST_NEW_ROWS))

    def _add(self, flows: pl.DataFrame) -> pl.DataFrame:
        # Flows are written when they end, so their end is the nearest thing to the present.
        ends = (flows["ts"] + flows["duration"].fill_null(0)).clip(0, LATEST_SECOND).to_numpy()
        clock = pl.Series(
            "clock", self._clock.advance((ends * 1e6).round().astype(np.int64) * (SECOND // 10**6))
        )
        flows = flows.with_columns(**self._hosts(flows, clock))
        if "arp_replies" in flows.columns:
            flows = flows.with_columns(**self._addresses(flows, clock))
        return flows

    def _hosts(self, flows: pl.DataFrame, clock: pl.Series) -> dict[str, pl.Series]:
        # ARP rows count only among themselves, so an IP flow has the same context in a capture as in a log.
        layer = _IS_ARP.cast(pl.UInt64)
        orig, resp = _pair(_ORIG.hash(), layer), _pair(_RESP.hash(), layer)
        rows, starts = self._flows.extend(
            flows.select(
                clock,
                orig=orig,
                resp=resp,
                peer=_pair(orig, resp),
                port=_pair(orig, pl.col("id.resp_p").fill_null(0).cast(pl.UInt64)),
                failed=pl.col("conn_state").is_in(FAILED_STATES).fill_null(False),
            )
        )
        sent, received = Windows(rows["orig"], starts), Windows(rows["resp"], starts)
        features = {
            "ctx_orig_flows": sent.count(),
            "ctx_orig_peers": sent.distinct(rows["peer"]),
            "ctx_orig_ports": sent.distinct(rows["port"]),
            "ctx_orig_failed_share": sent.total(rows["failed"]) / sent.count(),
            "ctx_resp_flows": received.count(),
            "ctx_resp_peers": received.distinct(rows["peer"]),
            "ctx_resp_failed_share": received.total(rows["failed"]) / received.count(),
        }
        return {name: pl.Series(values[-flows.height :]) for name, values in features.items()}

    def _addresses(self, flows: pl.DataFrame, clock: pl.Series) -> dict[str, pl.Series]:
        # A host that is probing for a free address sends from 0.0.0.0, and claims nothing.
        is_claim = flows.select(_IS_ARP & (_ORIG != "0.0.0.0")).to_series()
        features: Ints = np.zeros((3, flows.height), np.int64)
        if count := int(is_claim.sum()):
            claims = flows.select(
                clock, ip=_ORIG.hash(), mac=_MAC.hash(), pair=_pair(_ORIG.hash(), _MAC.hash())
            )
            rows, starts = self._claims.extend(claims.filter(is_claim))
            of_ip, of_mac = Windows(rows["ip"], starts), Windows(rows["mac"], starts)
            found = [of_ip.changes(rows["mac"]), of_ip.distinct(rows["pair"]), of_mac.distinct(rows["pair"])]
            features[:, is_claim.to_numpy()] = np.stack(found)[:, -count:]
        names = ("ctx_mac_changes", "ctx_macs_per_ip", "ctx_ips_per_mac")
        return {name: pl.Series(values) for name, values in zip(names, features, strict=True)}


def _pair(first_hash: pl.Expr, second: pl.Expr) -> pl.Expr:
    return (first_hash.hash() ^ second).hash()
