"""Tell the formats apart by content, and read any of them as one flow table."""

import codecs
import math
from collections.abc import Callable, Iterator

import polars as pl

from fedsentry.errors import FedsentryError
from fedsentry.flows import capture, containers, suricata, zeek_json, zeek_tsv
from fedsentry.flows.blocks import HEAD_BYTES, Blocks, Stream
from fedsentry.flows.context import Context
from fedsentry.flows.envelopes import Envelope, records_in
from fedsentry.flows.sides import Sides
from fedsentry.flows.tally import Tally

_Reader = Callable[[Blocks, float], Iterator[pl.DataFrame]]


def recognise(head: bytes) -> str | None:
    """Name the format of an input from its first bytes: "capture", "zeek", "suricata" or None."""
    found = _identify(head)
    return found[0] if found else None


def read_flows(
    stream: Stream, *, name: str, active_timeout: float, tally: Tally, strict: bool
) -> Iterator[pl.DataFrame]:
    """Yield the flows of a capture or log, in chunks with the same columns, as they end.

    `active_timeout` cuts a capture's connections into slices of that many seconds; 0 keeps them whole.
    With `strict`, a bad line or a damaged capture is an error; without, it is counted in `tally`.
    """
    return flows_in(Blocks(stream, name, tally, strict), active_timeout)


def flows_in(source: Blocks, active_timeout: float) -> Iterator[pl.DataFrame]:
    """Yield the flows of an input that is already open, as `read_flows` does."""
    if not (math.isfinite(active_timeout) and (active_timeout == 0 or 0.001 <= active_timeout <= 86_400)):
        raise FedsentryError(
            f"The active timeout is {active_timeout}. Give 0.001 to 86400 seconds, "
            "or 0 for whole connections."
        )
    head = source.head()
    found = _identify(head)
    if not head:
        return
    if not found:
        raise FedsentryError(
            f"{source.name} is not a capture or a flow log. "
            "Give pcap, pcapng, Zeek's conn.log or Suricata's eve.json."
        )
    context = Context()
    sides = Sides(source)
    timeout = pl.lit(active_timeout if found[0] == "capture" else 0, pl.Float64)
    for flows in found[1](source, active_timeout):
        if flows.height:
            yield context.add(sides.add(flows)).with_columns(active_timeout=timeout)
    sides.finish()


def _identify(head: bytes) -> tuple[str, _Reader] | None:
    if containers.is_capture(head):
        return "capture", capture.read
    text = head[:HEAD_BYTES].removeprefix(codecs.BOM_UTF8).decode("utf-8", "replace")
    # The first header or flow decides, so a log may start in the middle of a line, or with other records.
    found: tuple[str, _Reader] | None = None
    for line in text.split("\n"):
        if zeek_tsv.is_header(line):
            return ("zeek", lambda source, _: zeek_tsv.read(source)) if zeek_tsv.is_log(line) else None
        for envelope, record in records_in(line):
            if suricata.is_event(record):
                return "suricata", _json_reader(suricata.read, envelope)
            if zeek_json.is_connection(record):
                return ("zeek", _json_reader(zeek_json.read, envelope)) if zeek_json.is_log(record) else None
            if zeek_json.names_its_log(record):
                found = "zeek", _json_reader(zeek_json.read, envelope)
    if found is None and "\n" not in text and len(head) >= HEAD_BYTES and suricata.starts_event(text):
        return "suricata", _json_reader(suricata.read, ())
    return found


def _json_reader(read: Callable[[Blocks, Envelope], Iterator[pl.DataFrame]], envelope: Envelope) -> _Reader:
    return lambda source, _: read(source, envelope)
