"""What the end of a file's name says: its format, its compression and its place in a rotation."""

import re
from pathlib import Path

# A file with one of these is meant as data, and so it is an error if it cannot be read.
DATA_ENDINGS = (
    *(".csv", ".tsv", ".jsonl", ".ndjson", ".json", ".parquet", ".pq", ".binetflow", "-ubyte"),
    *(".pcap", ".pcapng", ".cap", ".labeled"),
)

_FORMAT = "|".join(map(re.escape, (*DATA_ENDINGS, ".txt", ".log")))
_PACKING = r"\.(?:gz|zst|zstd|xz|bz2|zip)"
# eve.json.1, cap.pcap1, eve.json-20240101
_ROTATION = r"[-._]?\d[\d_:T-]*"
_ENDING = re.compile(
    rf"(?:(?P<format>{_FORMAT})(?P<rotation>{_ROTATION})?(?:{_PACKING})*|(?:{_PACKING})+)$", re.IGNORECASE
)
_GENERATION = re.compile(r"\.\d{1,3}")


def stem_of(path: Path) -> str:
    """The file's name without the endings that tell its format, its compression and its rotation."""
    name = path.name
    while ending := _ENDING.search(name):
        name = name[: ending.start()]
    return name or path.name


def format_ending(path: Path) -> str:
    """Such as `.json` for `eve.json.2.gz`, or nothing."""
    ending = _ENDING.search(path.name)
    return (ending["format"] or "").lower() if ending else ""


def in_order(path: Path) -> tuple[tuple[str, ...], int, int]:
    """A key that sorts by path, and the files of one rotation from the oldest to the newest."""
    ending = _ENDING.search(path.name)
    if not ending or not ending["rotation"]:
        return path.parts, 0, 0
    live = (*path.parent.parts, path.name[: ending.end("format")])
    rotation = ending["rotation"]
    number = int(re.sub(r"\D", "", rotation))
    # logrotate counts back from the live file, and tcpdump counts on from the first.
    if _GENERATION.fullmatch(rotation):
        return live, -1, -number
    return live, 1 if rotation.isdecimal() else -1, number
