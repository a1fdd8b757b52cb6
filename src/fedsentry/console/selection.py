"""Which alerts a reader asked for, and in what order."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import asdict, dataclass, fields
from typing import Any, Self
from urllib.parse import urlencode

from fedsentry.console.alerts import Alert

COLUMNS = {
    "time": "Time (UTC)",
    "label": "Class",
    "score": "Score",
    "rows": "Rows",
    "source": "Source",
    "destination": "Destination",
    "protocol": "Protocol",
}
PAGE_ROWS = 100


@dataclass(frozen=True)
class Selection:
    search: str = ""
    label: str = ""
    file: str = ""
    sort: str = "time"
    order: str = "descending"
    page: str = "1"

    @classmethod
    def of(cls, query: Mapping[str, str]) -> Self:
        given = {each.name: query[each.name] for each in fields(cls) if each.name in query}
        if given.get("sort") not in COLUMNS:
            given.pop("sort", None)
        if given.get("order") != "ascending":
            given.pop("order", None)
        return cls(**given)

    def query(self, **changes: object) -> str:
        return urlencode(
            {key: value for key, value in (asdict(self) | {"page": ""} | changes).items() if value}
        )

    def apply(self, alerts: Iterable[Alert]) -> list[Alert]:
        words = self.search.casefold().split()
        found = [
            each
            for each in alerts
            if self.label in ("", each.label)
            and self.file in ("", each.file)
            and (not words or _mentions(each, words))
        ]
        return sorted(found, key=self._key, reverse=self.order == "descending")

    def page_among(self, alerts: int) -> tuple[int, int]:
        """The page to show, and how many there are."""
        pages = max(-(-alerts // PAGE_ROWS), 1)
        return min(max(int(self.page[:9]) if self.page.isdecimal() else 1, 1), pages), pages

    def _key(self, alert: Alert) -> Any:
        value = getattr(alert, self.sort)
        if self.sort in ("source", "destination"):
            # 10.0.0.9 comes before 10.0.0.10.
            return [part.zfill(5) for part in re.split(r"[.:]", value)]
        return -1 if value is None else value


def _mentions(alert: Alert, words: list[str]) -> bool:
    ends = (alert.source, alert.destination, alert.sources.named, alert.targets.named, alert.ports.named)
    text = " ".join([alert.time, alert.label, *ends, alert.protocol, *alert.reasons]).casefold()
    return all(word in text for word in words)
