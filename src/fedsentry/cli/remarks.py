"""A detector's notes on standard error: each once it is known, and none so often as to flood a journal."""

import re
import time
from collections import Counter
from collections.abc import Iterable

from fedsentry.cli.terminal import note

# A note whose numbers have changed comes again after this long, and then ever more rarely.
_FIRST_WAIT_SECONDS = 10.0
_LONGEST_WAIT_SECONDS = 3_600.0


class Remarks:
    """Remembers what was said."""

    def __init__(self) -> None:
        self._said: set[str] = set()
        self._times: Counter[str] = Counter()
        self._due: dict[str, float] = {}

    def say_due(self, notes: Iterable[str]) -> None:
        """Say the notes of a new kind, and those that have changed and waited long enough."""
        now = time.monotonic()
        due = [each for each in notes if each not in self._said and now >= self._due.get(_kind(each), now)]
        self.say_rest(due)
        for kind in set(map(_kind, due)):
            self._due[kind] = now + min(_FIRST_WAIT_SECONDS * 2 ** self._times[kind], _LONGEST_WAIT_SECONDS)
            self._times[kind] = min(self._times[kind] + 1, 20)

    def say_rest(self, notes: Iterable[str]) -> None:
        """Say all that has not been said in these very words."""
        for each in notes:
            if each not in self._said:
                self._said.add(each)
                note(each)


def _kind(text: str) -> str:
    return re.sub(r"[\d,]+", "", text)
