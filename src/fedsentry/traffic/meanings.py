"""What one label says: benign, nothing at all, or else an attack.

Each function here looks at one label and the user's settings, and never at other rows.
"""

import re
import unicodedata
from collections.abc import Iterable, Sequence

from fedsentry.settings import Settings
from fedsentry.traffic import known
from fedsentry.traffic.cells import MISSING
from fedsentry.traffic.names import key_of

# Each pair is a no and its yes.
FLAGS = (("0", "1"), ("false", "true"), ("f", "t"), ("no", "yes"), ("n", "y"))

# These are matched against a label's key.
_HOSTILE = r"(attack|malicious|malware|botnet|intrusion|anomaly|anomalous|threat|exploit)s?"
_DIRECTION = r"(flow_)?(from_|to_)?"
_TRAFFIC = r"(_?(traffic|flows?))?"
_BENIGN = re.compile(
    rf"(\d+_)?{_DIRECTION}(benign|normal|legitimate|legit)({_TRAFFIC}\d*|_.*)"
    rf"|(?!(.*_)?(not|non)_).*_(benign|legitimate)"
    rf"|(clean|harmless|innocuous|benignware|goodware|{_HOSTILE}_?free){_TRAFFIC}"
    rf"|(no|non|not|without)_?(an?_?)?{_HOSTILE}{_TRAFFIC}(_detected|_found)?"
)
_ALSO_HOSTILE = re.compile(rf"_(to|and|vs)_{_HOSTILE}")
_BACKGROUND = re.compile(rf"{_DIRECTION}background{_TRAFFIC}(_.*|\d+)?")
_NAMES_AN_ATTACK = re.compile(rf"_({_HOSTILE}|scan|flood|d?dos|exfil)")
# This one is matched with the key's separators taken out.
_JUDGED = r"(label+ed|classified|categori[sz]ed|identified|defined|determined|specified|assigned|reviewed)"
_UNKNOWN = re.compile(
    r"(|na|nan|null|nil|none|empty|blank|missing|tb[acd]|todo|pending|placeholder|unk|unsure|uncertain"
    rf"|(un|not|notyet|tobe)({_JUDGED}|known|set|verified|decided|available|applicable)"
    r"|(no|needs?|pending)(manual)?(label+(ing)?|review))(traffic|flows?|label|class)?"
)


def tidy(text: str) -> str:
    """The label with its spaces and its letters in one form."""
    text = " ".join(unicodedata.normalize("NFC", text).split())
    # A spreadsheet or a float column writes the label 1 as 1.0.
    return re.sub(r"^(-?\d+)\.0+$", r"\1", text)


def clean(label: str, is_ciciomt: bool) -> str:
    """The tidy label. One of CICIoMT2024 also loses what its file's name added to the attack's."""
    name = tidy(label)
    cleaned = known.clean_name(name) if is_ciciomt else None
    return cleaned[0] if cleaned else name


def says_benign(label: str) -> bool:
    """Whether the label's own words say so, as in `Normal`, `No Attack` or `flow=From-Normal-V1`."""
    key = key_of(label)
    return bool(_BENIGN.fullmatch(key)) and not _ALSO_HOSTILE.search(key)


def says_nothing(label: str) -> bool:
    """Whether the label only says that nobody knows, as `Background`, `Unknown` and `?` do."""
    key = key_of(label)
    if _BACKGROUND.fullmatch(key):
        return not _NAMES_AN_ATTACK.search(key)
    return bool(_UNKNOWN.fullmatch(key.replace("_", "")))


def is_empty(label: str) -> bool:
    """Whether the label is one of the ways to write an empty cell."""
    return tidy(label).casefold() in MISSING


def is_named(label: str, names: Iterable[str]) -> bool:
    """Whether the user meant this label by one of `names`.

    `Background` stands for every kind of it, such as `flow=Background-UDP`.
    """
    for name in names:
        if _spelling(name) == _spelling(label):
            return True
        if key_of(name) == "background" and says_nothing(label) and _BACKGROUND.fullmatch(key_of(label)):
            return True
    return False


def is_benign(label: str, asked: Sequence[str]) -> bool:
    """`asked` adds to the labels that say so. If it names one of those, it is the whole list."""
    if is_named(label, asked):
        return True
    return says_benign(label) and not any(map(says_benign, asked))


def is_chosen(label: str, settings: Settings) -> bool:
    """Whether the user has said that this label is a class as it stands."""
    return settings.as_written or is_named(label, (*settings.benign, *settings.attacks))


def is_unlabelled(label: str, settings: Settings) -> bool:
    """Whether a row with this label is of no class."""
    return not label or (says_nothing(label) and not is_chosen(label, settings))


def _spelling(label: str) -> str:
    return clean(label, is_ciciomt=True).casefold()
