"""What a column's name says about it."""

import re
import unicodedata
from functools import lru_cache

# Tried in this order when the user names no label column: a set's finest label comes first.
LABEL_COLUMNS = (
    *("attack_type", "attack_cat", "attack_category", "attack_name", "traffic", "attack", "label", "labels"),
    *("class", "category", "target", "is_attack", "malicious"),
)

_FROM = r"(id|ipv[46]|l[234]|ip|eth|arp|tcp|udp)?(src|source|orig|s|client)"
_TO = r"(id|ipv[46]|l[234]|ip|eth|arp|tcp|udp)?(dst|dest|destination|resp|d|server)"
_ADDRESS = r"(ip|ipv[46]|ipaddr|ipaddress|addr|address|host|protoipv4)"

# Matched against a name with its separators taken out, so that SrcAddr, src_addr and srcaddr are alike.
_KINDS = {
    "origin": r"flowkind|activetimeout|(input|source)?file(name)?",
    "row number": (
        r"(unnamed\d*)+|index|idx|row(id|no|num|number)?|no|id|seq|pkseqid|rank|(frame|record)(number|"
        r"no|id)"
    ),
    "flow id": r"uid|uuid|(flow|community|conn|connection|session|stream)u?id|(tcp|udp)stream|tunnelparents",
    "source address": rf"{_FROM}{_ADDRESS}|(ip)?src|source|sa|idorigh",
    "destination address": rf"{_TO}{_ADDRESS}|(ip)?dst|dest|destination|da|idresph",
    "address": (
        rf"{_ADDRESS}|({_FROM}|{_TO}|in|out)*(mac|macaddr|macaddress|hwmac|l2addr|oui)|eth(src|dst)|"
        r".*nexthop"
    ),
    "source port": rf"{_FROM}(port|pt)|idorigp|sp|portsrc",
    "destination port": rf"{_TO}s?(port|pt)|idrespp|dp|portdst",
    "time": (
        r"ts|time|datetime|.*timestamp.*|stime|starttime|timestart|frametime(epoch|utc|relative)?|firstseen"
        r"|firstswitched|(flow)?start(m?s|(milli|micro)?seconds)?|datefirstseen|bidirectionalfirstseenms"
    ),
    "other time": (
        r"te|date|ltime|(last|end)time|timeend|lastswitched|(flow)?end(m?s|(milli|micro)?seconds)?"
        r"|.*(first|last)seen(ms)?"
    ),
    "label": (
        r".*labels?(id|code|encoded|name)?|(is)?attack.*|(is)?malicious|class|(sub)?category|traffic|"
        r"target"
    ),
}
# Names that are no usual ones for a label, but still speak of the label and not of the traffic.
_LIKE_A_LABEL = re.compile(
    r"labels?.*|.*attack.*|(sub)?class(\d+|name|id)|subcat|groundtruth|difficulty.*"
    r"|(is)?(anomaly|anomalous|benign|botnet|intrusion|malware|normal)"
)
# These have "label" in their names, and are fields of a packet.
_PACKET_LABEL = re.compile(r".*(flow|mpls|ipv6).*label.*")
# Matched against each word of a name.
_MEASURE = re.compile(
    r".*(proto(col)?|port|service|flags|bytes|pkts|packets|count|length|size|duration|rate)\d*"
    r"|pr|state|history|[sd]?ttl|len|dur|cnt|syn|ack|fin|rst|psh|urg"
)
_PATTERNS = {kind: re.compile(pattern) for kind, pattern in _KINDS.items()}


@lru_cache(maxsize=16_384)
def key_of(name: str) -> str:
    """The name by which a column is matched: letter case, spaces and punctuation do not count."""
    return re.sub(r"[\W_]+", "_", unicodedata.normalize("NFKC", name).casefold()).strip("_")


@lru_cache(maxsize=16_384)
def kind_of(key: str) -> str | None:
    squashed = key.replace("_", "")
    return next((kind for kind, pattern in _PATTERNS.items() if pattern.fullmatch(squashed)), None)


def is_like_a_label(key: str) -> bool:
    """Whether the name suggests that the column holds a label of some kind."""
    squashed = key.replace("_", "")
    if _PACKET_LABEL.fullmatch(squashed):
        return False
    return kind_of(key) == "label" or bool(_LIKE_A_LABEL.fullmatch(squashed))


def is_measure(key: str) -> bool:
    """Whether the name says that the column was measured on the wire, as a protocol or a size is."""
    return kind_of(key) == "destination port" or any(map(_MEASURE.fullmatch, key.split("_")))


def is_context(key: str) -> bool:
    """Whether the column is one of the flow table's that sum up other rows."""
    return key.startswith("ctx_")


def why_not_a_feature(key: str) -> str | None:
    match kind_of(key):
        case None | "destination port":
            return None
        case "label":
            return "a second label"
        case "origin":
            return "says how or from where the row was read"
        case "other time":
            return "identifier: time"
        case kind:
            return f"identifier: {kind}"
