"""A comparison that an earlier release began goes on by that release's defaults."""

from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any

from fedsentry.algorithms import ALGORITHMS
from fedsentry.runs.folder import RunFolder
from fedsentry.settings import Settings

# How labels were read before format 3.
READING = ("label_by_name", "as_written")
# For each earlier format, the settings whose defaults have changed since.
_CHANGED = {
    1: (*READING, "bins", "whitening", "dropout", "even_pace", "epochs", "optimizer_eps", "prior_shift"),
    2: READING,
}
Begun = Mapping[str, Mapping[str, Any]]


def begun_earlier(path: Path) -> Begun:
    """By algorithm, the values of those settings in the runs that an earlier release left in `path`."""
    found = {}
    for folder in map(RunFolder, sorted(path.glob("runs/*/*/seed-*"))):
        if folder.started and (changed := _CHANGED.get(folder.facts()["format"])):
            settings = Settings.checked(folder.config())
            found[settings.algorithm] = settings.model_dump(include=set(changed))
    return found


def as_it_began(cell: Settings, begun: Begun, chosen: Collection[str]) -> Settings:
    """`cell` with those values, for the settings that the user has not `chosen`."""
    if not begun:
        return cell
    # An algorithm that had not begun follows the plainest that had, but keeps its own preset.
    leader = cell.algorithm if cell.algorithm in begun else min(begun, key=lambda name: len(_preset(name)))
    own = set() if leader == cell.algorithm else _preset(cell.algorithm)
    return cell.model_copy(
        update={name: value for name, value in begun[leader].items() if name not in {*chosen, *own}}
    )


def _preset(algorithm: str) -> set[str]:
    preset = ALGORITHMS[algorithm]
    return {*preset.both, *preset.plain, *preset.tuned}
