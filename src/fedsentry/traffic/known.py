"""What is particular to CICIoMT2024 (Dadkhah et al. 2024) and IoMT-TrafficData (Areia et al. 2024)."""

import re
from collections.abc import Collection

_MQTT = (
    "DDoS-Connect_Flood",
    "DDoS-Publish_Flood",
    "DoS-Connect_Flood",
    "DoS-Publish_Flood",
    "Malformed_Data",
)
CATEGORIES = {
    "Benign": "Benign",
    "ARP_Spoofing": "Spoofing",
    **{f"MQTT-{name}": "MQTT" for name in _MQTT},
    **{f"Recon-{name}": "Recon" for name in ("OS_Scan", "Ping_Sweep", "Port_Scan", "VulScan")},
    **{f"TCP_IP-{kind}-{name}": kind for kind in ("DDoS", "DoS") for name in ("ICMP", "SYN", "TCP", "UDP")},
}
_SPELLINGS = {name.lower(): name for name in CATEGORIES}
_FILE_NAME = re.compile(rf"(?:.*[_/\\])?({'|'.join(_SPELLINGS)})\d*(?:_(train|test))?(?:\.pcap)?(?:\.csv)?")

_BOTH_EDITIONS = {"header_length", "protocol_type", "tot_sum", "tot_size"}
_WINDOW = "leak: the extractor's window, which was chosen by class"
_TRAFFICDATA = {"traffic", "is_attack", "fwd_pkts_tot"}


def edition_of(columns: Collection[str]) -> int | None:
    """45 or 39 for the two editions of CICIoMT2024, by their number of features."""
    if not all(column in columns for column in _BOTH_EDITIONS):
        return None
    return 39 if "time_to_live" in columns else 45


def leaks_in(edition: int | None) -> dict[str, str]:
    if edition == 45:
        return {
            "number": _WINDOW,
            "weight": _WINDOW,
            "iat": "leak: in this edition it is the capture's clock",
        }
    return {"number": _WINDOW} if edition else {}


def clean_name(label: str) -> tuple[str, str | None] | None:
    """The attack, and `train` or `test` if it says so, in a name like `TCP_IP-DDoS-UDP2_test.pcap`."""
    match = _FILE_NAME.fullmatch(label.lower())
    return (_SPELLINGS[match[1]], match[2]) if match else None


def is_trafficdata(columns: Collection[str]) -> bool:
    return all(column in columns for column in _TRAFFICDATA)
