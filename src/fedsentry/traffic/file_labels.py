"""The labels that the names of files and folders give, and whether they can be believed."""

import os
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from fedsentry.errors import listing
from fedsentry.settings import Settings
from fedsentry.traffic.endings import stem_of
from fedsentry.traffic.meanings import is_chosen, is_named, says_benign
from fedsentry.traffic.names import key_of
from fedsentry.traffic.sources import Source

_DATE = r"(?:19|20)\d\d[-_.]?[01]\d[-_.]?[0-3]\d|[0-3]\d[-_.][0-3]\d[-_.](?:19|20)\d\d|\d\d:\d\d|\d{10}"
_ADDRESS = r"\d{1,3}(?:\.\d{1,3}){3}"
_STAMP = rf"(?:{_DATE}|{_ADDRESS})(?:[:_.T-]?\d)*+Z?"
_COUNT = r"(?:(?:part|chunk|run|day)[-_. ]?)?(?:\d{1,3}|0\d+|20\d\d)"
_BEFORE = re.compile(rf"^(?:{_STAMP}|\d{{1,3}})[-_. ]+")
# A number after another is part of a name, as in CVE-2021-44228.
_AFTER = re.compile(
    rf"(?:[-_. ]*(?<!\d){_STAMP}|(?<!\d)[-_. ]+(?:{_COUNT}|train(?:ing)?|test(?:ing)?)| ?\(\d+\))+$",
    re.IGNORECASE,
)
# A domain name, or a MAC address, an IPv6 address or a hash.
_HOST = re.compile(r".*\.(com|org|net|edu|gov|local|lan|internal|corp)|[0-9a-f:-]{12,}|.*::.*", re.IGNORECASE)
# Words that say when, where or by what a file was written.
_NO_CLASS = re.compile(
    r"|(mon|tues|wednes|thurs|fri|satur|sun)day|mon|tue|wed|thu|fri|sat|sun|(week|day|hour)s?|t|z|am|pm"
    r"|jan(uary)?|feb(ruary)?|mar(ch)?|apr(il)?|may|june?|july?|aug(ust)?|sep(tember)?|(octo|novem|decem)ber"
    r"|oct|nov|dec|morning|afternoon|evening|night|today|yesterday|current|latest|old|new|archive|backup|copy"
    r"|host|server|srv|node|sensor|probe|tap|span|mirror|gw|gateway|router|switch|fw|firewall|pc|worker"
    r"|site|ward|floor|hospital|device|vlan|eth|en[ops]?|wlan|zeek|bro|suricata|conn|eve|nfcapd|tcpdump"
    r"|(p?cap|capture|dump|trace|log|flow|file|part|chunk|batch|run|sample|export)s?|data(set)?|traffic"
    r"|out(put)?|csv|json|train(ing)?|test(ing)?|val(idation)?"
)


@dataclass(frozen=True)
class FileLabels:
    """Sources, each with the label that it has if no column or rule gives one."""

    sources: list[Source]
    has_benign: bool  # one of the names is benign
    no_classes: set[str]  # labels that look like dates, hosts or rotated files

    def doubt(self, used: Sequence[Source]) -> str:
        """Why the names of these sources are no labels unless the user says so. Empty if they are."""
        labels = list(dict.fromkeys(source.file_label for source in used))
        if odd := [label for label in labels if label in self.no_classes]:
            return f"names such as {listing(odd, 3)} look like dates, hosts or rotated files, and not classes"
        if not self.has_benign:
            return f"none of the names ({listing(labels, 5)}) says that a file is benign"
        return ""


def file_labels(sources: Sequence[Source], settings: Settings) -> FileLabels:
    """Label each file by the name on its path that is most like a class. No file is opened."""
    files = {n: each.content for n, each in enumerate(sources) if isinstance(each.content, Path)}
    if not files or settings.as_written:
        has_benign = any(_is_benign(source.file_label, settings) for source in sources)
        return FileLabels(list(sources), has_benign, set())
    paths = _paths(list(files.values()), settings)
    labels = _without_serials(_chosen(paths, settings), settings)
    relabelled = list(sources)
    no_classes = set()
    for n, label in zip(files, labels, strict=True):
        if label:
            relabelled[n] = replace(sources[n], file_label=label)
        else:
            no_classes.add(sources[n].file_label)
    # Whoever calls Monday benign has said that such names are classes.
    if any(_is_benign(label, settings) and _is_no_class(label) for label in labels):
        no_classes = set()
    return FileLabels(relabelled, any(_is_benign(label, settings) for label in labels), no_classes)


def _paths(files: Sequence[Path], settings: Settings) -> list[list[str]]:
    """For each file, the clean names of the folders that it does not share with all, and then its own."""
    parents = [file.absolute().parent for file in files]
    root = Path(os.path.commonpath(parents))
    paths = [
        [_cleaned(name, settings) for name in (*parent.relative_to(root).parts, stem_of(file))]
        for file, parent in zip(files, parents, strict=True)
    ]
    if _is_benign(root.name, settings) and not any(map(any, paths)):
        return [[_cleaned(root.name, settings)]] * len(files)
    return paths


def _cleaned(name: str, settings: Settings) -> str:
    """The name without its date or its number. Empty if it is no class."""
    if is_chosen(name, settings):
        return name
    cleaned = _AFTER.sub("", _BEFORE.sub("", name))
    return "" if _is_no_class(cleaned) and not is_chosen(cleaned, settings) else cleaned


def _is_no_class(name: str) -> bool:
    words = re.split(r"[\d_]+", key_of(name))
    return all(map(_NO_CLASS.fullmatch, words)) or bool(_HOST.fullmatch(name))


def _is_benign(name: str, settings: Settings) -> bool:
    return bool(name) and (says_benign(name) or is_named(name, settings.benign))


def _chosen(paths: Sequence[Sequence[str]], settings: Settings) -> list[str]:
    """The classes stand where the benign one does: in the folders' names, or in the files'."""
    benign_names = [[name for name in path if _is_benign(name, settings)] for path in paths]
    if any(benign_names):
        by_folder = any(_is_benign(name, settings) for path in paths for name in path[:-1])
    else:
        by_folder = all(any(path[:-1]) for path in paths) and len({tuple(path[:-1]) for path in paths}) > 1
    # A name that benign files have too is that of a device or a place.
    neutral = {name for path, found in zip(paths, benign_names, strict=True) if found for name in path}
    labels = []
    for (*folders, stem), found in zip(paths, benign_names, strict=True):
        inside_out = [*reversed(folders), stem] if by_folder else [stem, *reversed(folders)]
        telling = found or [name for name in inside_out if name and name not in neutral]
        labels.append(telling[0] if telling else "")
    return labels


def _without_serials(labels: Sequence[str], settings: Settings) -> list[str]:
    """`scan1` beside `scan2` is `scan`, and `http2` alone stays as it is."""
    bare = {label: re.sub(r"(?<=[A-Za-z]{3})\d{1,3}$", "", label) for label in labels}
    siblings = Counter(bare.values())
    return [
        bare[label] if siblings[bare[label]] > 1 and not is_chosen(label, settings) else label
        for label in labels
    ]
