"""Tell the formats apart by content, and read any of them as one flow table."""

import codecs
import json
import math
from collections.abc import Callable, Iterator
from typing import Any

import polars as pl

from fedsentry.errors import FedsentryError
from fedsentry.flows import capture, containers, suricata, zeek
from fedsentry.flows.blocks import HEAD_BYTES, Blocks, Stream
from fedsentry.flows.context import Context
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
    timeout = pl.lit(active_timeout if found[0] == "capture" else 0, pl.Float64)
    for flows in found[1](source, active_timeout):
        if flows.height:
            yield context.add(flows).with_columns(active_timeout=timeout)


def _identify(head: bytes) -> tuple[str, _Reader] | None:
    if containers.is_capture(head):
        return "capture", capture.read
    # The first header or record decides, so a log that starts in the middle of a line is still known.
    for line in head[:HEAD_BYTES].removeprefix(codecs.BOM_UTF8).splitlines(keepends=True):
        text = line.decode("utf-8", "replace")
        if text.startswith(zeek.FIELDS_LINE) and text.endswith("\n"):
            return ("zeek", lambda source, _: zeek.read_tsv(source)) if zeek.is_header(text) else None
        if record := _json_object(text):
            if suricata.is_event(record):
                return "suricata", lambda source, _: suricata.read(source)
            if zeek.is_record(record):
                return "zeek", lambda source, _: zeek.read_json(source, list(record))
            return None
    return None


def _json_object(text: str) -> dict[str, Any]:
    try:
        return dict(json.loads(text)) if text.lstrip().startswith("{") else {}
    except (ValueError, RecursionError):
        return {}
