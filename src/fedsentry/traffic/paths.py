"""Files, folders and globs to a list of files."""

import glob
from collections.abc import Iterable
from pathlib import Path

from fedsentry.errors import FedsentryError
from fedsentry.flows import Tally
from fedsentry.traffic.formats import kind_of_flows
from fedsentry.traffic.idx import is_label_file

SUFFIXES = (
    *(".csv", ".tsv", ".jsonl", ".ndjson", ".json", ".parquet", ".pq", ".binetflow", "-ubyte"),
    *(".pcap", ".pcapng", ".cap", ".labeled"),
)


def find_files(patterns: Iterable[str], tally: Tally | None = None) -> list[Path]:
    """Each file once, in the order given. A folder's or a glob's files are sorted by path."""
    files: dict[Path, Path] = {}
    for pattern in patterns:
        given = Path(pattern).expanduser()
        # Path.glob takes no absolute pattern.
        matches = [given] if given.exists() else sorted(map(Path, glob.glob(str(given), recursive=True)))  # noqa: PTH207
        if not matches or not pattern:
            raise FedsentryError(f"There is no file or folder {pattern}. Check the path.")
        found = [file for match in matches for file in (_inside(match) if match.is_dir() else [match])]
        found = [file for file in found if not is_label_file(file)]
        if not found:
            raise FedsentryError(
                f"{pattern} holds no data file. Name the files, or end them in {', '.join(SUFFIXES)}."
            )
        for file in found:
            files.setdefault(file.resolve(), file)
    return list(files.values())


def stem_of(path: Path) -> str:
    """The file's name without the endings that tell its format."""
    name = path.name
    while name.lower().endswith(ending := (*SUFFIXES, ".gz", ".txt", ".log")):
        name = name[: -len(next(each for each in ending if name.lower().endswith(each)))]
    return name or path.name


def _is_data(path: Path) -> bool:
    name = path.name.lower().removesuffix(".gz")
    if name.endswith(".log"):
        # Zeek writes a dozen other logs beside conn.log.
        return kind_of_flows(path) is not None
    return name.endswith(SUFFIXES)


def _inside(folder: Path) -> list[Path]:
    return sorted(
        path
        for path in folder.rglob("*")
        if path.is_file()
        and _is_data(path)
        and not any(part.startswith((".", "__MACOSX")) for part in path.relative_to(folder).parts)
        # A run that was written into the data's folder is not data.
        and not (path.parent / "config.toml").exists()
    )
