"""Files, folders, archives and globs to a list of files."""

import glob
from collections.abc import Iterable
from pathlib import Path

from fedsentry.errors import FedsentryError
from fedsentry.flows import Tally
from fedsentry.traffic.endings import in_order
from fedsentry.traffic.folders import data_files, is_like_folder
from fedsentry.traffic.idx import is_label_file


def find_files(patterns: Iterable[str], tally: Tally | None = None) -> list[Path]:
    """Each file once, in the order given. A folder's or a glob's files are sorted by path.

    What a folder or an archive holds besides data is named in `tally`.
    """
    files: dict[Path, Path] = {}
    passed_over: dict[Path, str] = {}
    for pattern in patterns:
        found: list[Path] = []
        others: dict[Path, str] = {}
        for match in _matches(pattern):
            if is_like_folder(match):
                found += data_files(match, others)
            elif not is_label_file(match):
                found.append(match)
        if not found:
            notes = Tally(passed_over={str(path): reason for path, reason in others.items()}).notes()
            raise FedsentryError(
                " ".join([f"{pattern} holds no data file.", *notes, "Give tables, captures or flow logs."])
            )
        passed_over |= others
        for file in found:
            files.setdefault(file.resolve(), file)
    if tally is not None:
        named = set(files.values())
        tally.passed_over |= {str(path): reason for path, reason in passed_over.items() if path not in named}
    return list(files.values())


def _matches(pattern: str) -> list[Path]:
    given = Path(pattern).expanduser()
    # Path.glob takes no absolute pattern.
    matches = [given] if given.exists() else map(Path, glob.glob(str(given), recursive=True))  # noqa: PTH207
    if not pattern or not (matches := sorted(matches, key=in_order)):
        raise FedsentryError(f"There is no file or folder {pattern}. Check the path.")
    return matches
