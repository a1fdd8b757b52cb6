"""The labels of a whole table: whether the guesses about them hold, and what the user must be told.

Unlike those in `meanings` and `row_labels`, these decisions look at all the rows.
"""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from fedsentry.errors import FedsentryError, listing, suggestion
from fedsentry.settings import Settings
from fedsentry.traffic.cells import Cells
from fedsentry.traffic.file_labels import FileLabels
from fedsentry.traffic.label_columns import likely_columns
from fedsentry.traffic.labels import Labels, benign_among
from fedsentry.traffic.meanings import is_benign, is_named, says_benign, tidy
from fedsentry.traffic.names import is_like_a_label
from fedsentry.traffic.part import Part
from fedsentry.traffic.row_labels import known_name

_REMEDY = "Name the label column with --label, or label flows with --rules."
_BY_NAME = "If the names are the classes, pass --label-by-name, and name the benign one with --benign."


def names_overrule_column(parts: Sequence[Part], names: FileLabels, settings: Settings) -> bool:
    """Whether the names are labels, and the column is not: it is empty, or has one attack for all files."""
    if settings.as_written or names.doubt(names.sources) or any(part.labels.by_name for part in parts):
        return False
    labels = {label for part in parts for text in part.texts for label in text["label"].unique()}
    if not labels:
        return True
    is_placeholder = len(labels) == 1 and not benign_among(list(labels), settings.benign)
    return is_placeholder and len({source.file_label for source in names.sources}) > 1


def check_rows(parts: Sequence[Part], settings: Settings, idle_rules: Sequence[str]) -> None:
    """Refuse blank labels, which may as well mean benign, and a table with no label at all.

    A rule that labels nothing may be the cause, so the sentences in `idle_rules` go into the message.
    """
    blank = next((part for part in parts if part.labels.first_blank), None)
    if blank and settings.unlabelled == "refuse":
        refusal = (
            f"{blank.source}: row {blank.labels.first_blank} has no label. Label such rows, leave them out "
            "with --set unlabelled=skip, or pass --benign '' if a blank means normal traffic."
        )
    elif not any(part.rows for part in parts if not part.source.is_test):
        refusal = (
            f"No training row has a label: there is only {_counted(unlabelled_in(parts))}. "
            f"If that is normal traffic, name it with --benign. {_REMEDY} {_BY_NAME}"
        )
    else:
        return
    raise FedsentryError(" ".join([refusal, *idle_rules]))


def check_names(
    parts: Sequence[Part], names: FileLabels, labels: Labels, cells: Cells, settings: Settings
) -> None:
    """Refuse to take the names of files as labels on a guess that is unsure."""
    named = [part for part in parts if part.labels.by_name and not known_name(part.source, list(part.titles))]
    if not named:
        return
    unnamed = [part for part in named if not isinstance(part.source.content, Path)]
    if unnamed:
        raise FedsentryError(f"{_no_column(unnamed[0], cells)} Name it with label=.")
    if settings.label_by_name:
        return
    if doubt := names.doubt([part.source for part in named]):
        raise FedsentryError(
            f"{_no_column(named[0], cells)} The names of the files are no labels either: {doubt}. "
            f"{_REMEDY} {_BY_NAME}"
        )
    if rivals := _rivals_of_names(named[0], labels, cells, settings):
        raise FedsentryError(
            f"The labels may be the names of the files, or else in the column {listing(rivals)}. "
            "Choose with --label-by-name or with --label COLUMN."
        )


def with_verdicts(labels: Labels, parts: Sequence[Part], settings: Settings) -> Labels:
    """A label such as `Dropbox` is benign if a second label column says so on each of its rows."""
    pairs = {(tidy(label), tidy(verdict)) for part in parts for label, verdict in part.labels.pairs}
    benign_verdicts = benign_among(sorted({verdict for _, verdict in pairs}), ())
    accused = {label.casefold() for label, verdict in pairs if verdict not in benign_verdicts}
    cleared = {label.casefold() for label, _ in pairs} - accused
    if settings.benign or any(map(says_benign, accused)):
        return labels
    labels = replace(labels, benign=tuple(name for name in labels.names if name.casefold() in cleared))
    if benign_verdicts and not (settings.label or labels.benign or benign_among(labels.names, ())):
        part = next(part for part in parts if part.labels.pairs)
        first, second = (part.titles[key or ""] for key in (part.labels.column, part.labels.verdicts))
        raise FedsentryError(
            f"The labels may be in the column {first} ({listing(labels.names, 3)}), which has no benign one, "
            f"or in {second}. Choose with --label."
        )
    return labels


def check_attacks(labels: Labels, settings: Settings) -> None:
    """Refuse a name in the setting `attacks` that is benign, or that no row has."""
    for asked in settings.attacks:
        if is_benign(asked, settings.benign):
            raise FedsentryError(
                f"The label {asked!r} is given in attacks, but is benign. If it is not, list the benign "
                "labels with --benign."
            )
        if not any(is_named(name, [asked]) for name in labels.names):
            raise FedsentryError(
                f"No row has the label {asked!r} given in attacks. {suggestion(asked, labels.names)}"
            )


def unlabelled_in(parts: Sequence[Part]) -> dict[str, int]:
    """The rows that were left out, by what stood in place of their label, commonest first."""
    counts: Counter[str] = Counter()
    for part in parts:
        counts.update(part.labels.unlabelled)
    return dict(counts.most_common())


def label_notes(parts: Sequence[Part], names: FileLabels) -> list[str]:
    """What was left out or filled in."""
    notes = [
        f"{part.source}: {part.labels.unlabelled['']:,} rows have no label and were left out."
        for part in parts
        if part.labels.unlabelled[""]
    ]
    if placeholders := {label: rows for label, rows in unlabelled_in(parts).items() if label}:
        notes.append(
            f"{sum(placeholders.values()):,} rows are unlabelled and were left out: "
            f"{_counted(placeholders)}. "
            "If you know what they are, name their label with --benign LABEL or --set attacks=LABEL."
        )
    if emptied := [str(part.source) for part in parts if not part.rows]:
        notes.append(f"No row has a label in {listing(emptied, 5)}.")
    if borrowers := [part for part in parts if part.labels.borrowed]:
        part = borrowers[0]
        finer, coarser = (part.titles[key or ""] for key in (part.labels.column, part.labels.verdicts))
        rows = sum(part.labels.borrowed for part in borrowers)
        notes.append(f"{rows:,} rows have nothing in the column {finer}, and are labelled by {coarser}.")
    if overruled := [part for part in parts if part.labels.by_name and part.labels.column]:
        part = overruled[0]
        notes.append(
            f"The column {part.titles[part.labels.column or '']} holds no label in "
            f"{listing((str(part.source) for part in overruled), 3)}, so the files' names are the labels."
        )
    if odd := sorted({part.source.file_label for part in parts if part.labels.by_name} & names.no_classes):
        notes.append(f"As asked, {listing(odd, 5)} are classes, though they look like dates, hosts or files.")
    return notes


def _counted(rows: Mapping[str, int]) -> str:
    return listing((f"{label[:60]!r} ({count:,})" for label, count in rows.items()), 6)


def _no_column(part: Part, cells: Cells) -> str:
    start = f"No label column was recognised in {part.source}"
    if part.active_timeout is not None and not any(map(is_like_a_label, part.titles)):
        return f"{start}."
    if likely := likely_columns(part.titles, cells):
        return f"{start}. The likeliest columns are: {listing(likely, 5)}."
    return f"{start}, among {listing(reversed(part.titles.values()))}."


def _rivals_of_names(part: Part, labels: Labels, cells: Cells, settings: Settings) -> list[str]:
    """Columns that are named like a label, or that call benign all the benign files and part of the rest."""
    rivals = [
        title
        for key, title in part.titles.items()
        if is_like_a_label(key) and part.left_out.get(key) == "a second label"
    ]
    benign = np.isin(labels.names, list(benign_among(labels.names, settings.benign)))[labels.index]
    for key, words in cells.words.items():
        common = words.filter(benign).head(1).drop_nulls()
        if len(common) and says_benign(common[0]):
            says_so = words.eq_missing(common[0]).to_numpy()
            if says_so[benign].all() and says_so[~benign].any() and not says_so.all():
                rivals.append(part.titles.get(key, key))
    return rivals
