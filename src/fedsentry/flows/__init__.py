"""Captures, Zeek logs and Suricata logs as one flow table."""

from fedsentry.flows.community import with_community_id
from fedsentry.flows.following import follow
from fedsentry.flows.formats import HEAD_BYTES, read_flows, recognise
from fedsentry.flows.listening import listen
from fedsentry.flows.rules import Rules, read_rules
from fedsentry.flows.source import Stream
from fedsentry.flows.tally import Tally

__all__ = [
    "HEAD_BYTES",
    "Rules",
    "Stream",
    "Tally",
    "follow",
    "listen",
    "read_flows",
    "read_rules",
    "recognise",
    "with_community_id",
]
