"""Captures, Zeek logs and Suricata logs as one flow table."""

from fedsentry.flows.blocks import Blocks, Stream
from fedsentry.flows.community import with_community_id
from fedsentry.flows.following import Follower, follow
from fedsentry.flows.formats import flows_in, read_flows, recognise
from fedsentry.flows.listening import listen
from fedsentry.flows.rules import Rules, read_rules
from fedsentry.flows.tally import Tally

__all__ = [
    "Blocks",
    "Follower",
    "Rules",
    "Stream",
    "Tally",
    "flows_in",
    "follow",
    "listen",
    "read_flows",
    "read_rules",
    "recognise",
    "with_community_id",
]
