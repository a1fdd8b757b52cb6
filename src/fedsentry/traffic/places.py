"""What a file's place among the others says of it: its site, its label and its side of a split."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from fedsentry.traffic.endings import stem_of

_TEST_FOLDERS = {"test", "testing"}
_TRAIN_FOLDERS = {"train", "training"}


@dataclass(frozen=True)
class Place:
    name: str
    label: str
    is_test: bool


def places_of(files: Sequence[Path]) -> list[Place]:
    parents = [file.absolute().parent for file in files]
    root = Path(os.path.commonpath(parents))
    folders = [parent.relative_to(root).parts for parent in parents]
    lowered = [{part.lower() for part in parts} for parts in folders]
    tests = [
        bool(parts & _TEST_FOLDERS) or file.name.startswith("t10k-")
        for parts, file in zip(lowered, files, strict=True)
    ]
    has_train = any(parts & _TRAIN_FOLDERS for parts in lowered) or any(
        f.name.startswith("train-") for f in files
    )
    classes = [
        [part for part in parts if part.lower() not in _TEST_FOLDERS | _TRAIN_FOLDERS] for parts in folders
    ]
    by_folder = all(classes) and len({parts[-1] for parts in classes}) > 1
    return [
        Place(
            "/".join([*parts, stem_of(file)]), named[-1] if by_folder else stem_of(file), test and has_train
        )
        for file, parts, named, test in zip(files, folders, classes, tests, strict=True)
    ]
