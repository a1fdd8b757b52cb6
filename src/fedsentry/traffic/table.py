"""Sources to one labelled table."""

import zlib
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import polars as pl
from numpy.typing import NDArray

from fedsentry import flows
from fedsentry.errors import FedsentryError, listing, suggestion
from fedsentry.settings import MAX_SITES, Settings
from fedsentry.traffic import known, labelling
from fedsentry.traffic.cells import Cells
from fedsentry.traffic.file_labels import FileLabels, file_labels
from fedsentry.traffic.labels import MAX_CLASSES, Labels, group
from fedsentry.traffic.names import LABEL_COLUMNS, key_of, kind_of
from fedsentry.traffic.order import Order, order_of
from fedsentry.traffic.part import Part, read_part
from fedsentry.traffic.pile import Pile
from fedsentry.traffic.slices import one_timeout, timeout_for_captures
from fedsentry.traffic.sources import Source, captures_last
from fedsentry.traffic.stream import Reading

_FILES_AT_ONCE = 3


@dataclass(frozen=True)
class Table:
    """The labelled rows of all the sources, and an account of what was left out."""

    cells: Cells  # the columns that may be features, sorted by key
    titles: dict[str, str]  # every column's key, to its name as written
    left_out: dict[str, str]  # key to reason
    labels: Labels
    label_origin: str
    by_name: bool  # some labels are the names of files or folders
    unlabelled: dict[str, int]  # rows that were left out, by what stood in place of their label
    sources: tuple[str, ...]
    source: NDArray[np.int32]  # for each row, its place in `sources`
    is_test: NDArray[np.bool_]  # rows that came as test data
    order: Order
    sites: Labels | None  # the values of the column that names the sites
    notes: list[str]
    active_timeout: float | None  # as in `slices`

    def fingerprint(self) -> str:
        """Changes when the data does."""
        words = [series.fill_null("").str.join("\0").item().encode() for series in self.cells.words.values()]
        arrays = (self.cells.numbers, self.labels.index, self.source, self.is_test, self.order.times)
        arrays += (self.order.connections, self.sites and self.sites.index)  # type: ignore[assignment]
        checksum = zlib.crc32(repr((self.cells.columns, self.labels.names)).encode())
        for part in (*(np.ascontiguousarray(each).data for each in arrays if each is not None), *words):
            checksum = zlib.crc32(part, checksum)
        return f"{len(self.cells)} rows, checksum {checksum:08x}"


def read_table(sources: Sequence[Source], settings: Settings, tally: flows.Tally) -> Table:
    """Read, label and join the sources. `tally` gets the account of what became no row."""
    text_columns = {key_of(settings.label), key_of(settings.site_column), *LABEL_COLUMNS}
    reading = Reading(text_columns, header=settings.header, tally=tally)
    rules = flows.read_rules(settings.rules) if settings.rules else None
    file_names = file_labels(sources, settings)
    parts, pile = _labelled_parts(file_names, settings, reading, rules)
    tally.label_notes += rules.unmatched() if rules else []
    labelling.check_rows(parts, settings, tally.label_notes)
    notes = reading.tally.notes() + labelling.label_notes(parts, file_names)
    titles = {key: title for part in reversed(parts) for key, title in part.titles.items()}
    for name in (*settings.drop, *settings.keep):
        if key_of(name) not in titles:
            raise FedsentryError(
                f"There is no column {name!r} to drop or keep. {suggestion(name, titles.values())}"
            )
    left_out = {key: reason for part in parts for key, reason in part.left_out.items()}
    left_out = _not_shared(parts) | left_out
    cells = pile.cells([key for key in pile.columns if key not in left_out])
    sizes = [part.rows for part in parts]
    texts = pl.concat([text for part in parts for text in part.texts])
    names = list(dict.fromkeys(source.name for source in sources))
    is_test = np.repeat([source.is_test for source in sources], sizes)
    if parts[0].edition and not is_test.any():
        is_test = _official_test_rows(texts["label"])
    labels = group(texts["label"], MAX_CLASSES, "labels", is_ciciomt=bool(parts[0].edition))
    if known.is_trafficdata(titles):
        labels = Labels(tuple(name.lower() for name in labels.names), labels.index)
    labelling.check_names(parts, file_names, labels, cells, settings)
    labelling.check_attacks(labels, settings)
    origins = [_origin(part, titles) for part in parts]
    told_by = tuple(dict.fromkeys(key for part in parts for key in part.connection_columns))
    timeouts = {str(part.source): part.active_timeout for part in parts}
    if any(each is not None for each in timeouts.values()):
        timeouts["the setting active_timeout"] = settings.active_timeout
    return Table(
        cells=cells,
        titles=titles,
        left_out=left_out,
        labels=labelling.with_verdicts(labels, parts, settings),
        label_origin=f"the rules in {settings.rules}" if rules else " and ".join(dict.fromkeys(origins)),
        by_name=any(part.labels.by_name for part in parts),
        unlabelled=labelling.unlabelled_in(parts),
        sources=tuple(names),
        source=np.repeat(np.array([names.index(source.name) for source in sources], np.int32), sizes),
        is_test=is_test,
        order=order_of([marks for part in parts for marks in part.marks], told_by, notes),
        sites=group(texts["site"], MAX_SITES, "sites") if settings.site_column else None,
        notes=notes + _stray_words(cells, titles),
        active_timeout=one_timeout(timeouts),
    )


def _labelled_parts(
    names: FileLabels, settings: Settings, reading: Reading, rules: flows.Rules | None
) -> tuple[list[Part], Pile]:
    """A file whose label column holds only a placeholder is read again, if its name is a label."""

    def by_name(part: Part) -> Part:
        content = part.source.content
        # A pipe cannot be read twice.
        if rules or not isinstance(content, Path) or content.is_fifo():
            return part
        # The first reading is in the tally already.
        return read_part(part.source, settings, replace(reading, tally=flows.Tally()), None, by_name=True)

    read = _parts(names.sources, settings, reading, rules)
    parts, pile = _piled(by_name(part) if settings.label_by_name and not part.rows else part for part in read)
    if not rules and labelling.names_overrule_column(parts, names, settings):
        return _piled(map(by_name, parts))
    return parts, pile


def _piled(read: Iterable[Part]) -> tuple[list[Part], Pile]:
    parts: list[Part] = []
    for part in read:
        if not parts:
            # A column that the first source lacks is of no use.
            pile = Pile(sorted(part.titles.keys() - part.left_out.keys()))
        pile.add(part.cells)
        parts.append(part)
    return parts, pile


def _origin(part: Part, titles: dict[str, str]) -> str:
    column = part.labels.column
    return "file or folder names" if part.labels.by_name or not column else f"column {titles[column]}"


def _parts(
    sources: Sequence[Source], settings: Settings, reading: Reading, rules: flows.Rules | None
) -> Iterator[Part]:
    """In the order of `sources`. Tables are read side by side.

    Flows share one tally, and captures are cut to match the rest, so they wait.
    """
    read: dict[int, Part] = {}
    given = 0
    pool = ThreadPoolExecutor(_FILES_AT_ONCE)
    try:
        ahead = {
            n: pool.submit(read_part, each, settings, reading, rules)
            for n, each in enumerate(sources)
            if len(sources) > 1 and not each.kind_of_flows
        }
        for n, source in captures_last(sources):
            timeout = timeout_for_captures(
                settings.active_timeout, [part.active_timeout for part in read.values()]
            )
            read[n] = (
                ahead[n].result()
                if n in ahead
                else read_part(source, settings, replace(reading, active_timeout=timeout), rules)
            )
            _check_alike(next(iter(read.values())), read[n])
            while given in read:
                yield read[given]
                given += 1
    finally:
        pool.shutdown(cancel_futures=True)


def _check_alike(first: Part, last: Part) -> None:
    both_flows = first.active_timeout is not None and last.active_timeout is not None
    if first.edition and last.edition and first.edition != last.edition:
        raise FedsentryError(
            f"{first.source} is the {first.edition}-column edition of CICIoMT2024 and {last.source} is the "
            f"{last.edition}-column edition. Their columns mean different things: use one edition."
        )
    if first.labels.column != last.labels.column and not (first.edition and last.edition) and not both_flows:
        origins = [_origin(part, part.titles) for part in (first, last)]
        raise FedsentryError(
            f"{first.source} takes its labels from {origins[0]}, and {last.source} from {origins[1]}. "
            "Give every file the same label column, and name it with --label."
        )


def _not_shared(parts: list[Part]) -> dict[str, str]:
    """A column that only some files have would tell the files apart, and often the classes with them."""
    training = [part for part in parts if not part.source.is_test]
    usable = {key for part in training for key in part.titles.keys() - part.left_out.keys()}
    absent = {key: f"not in {part.source}" for part in training for key in usable - part.titles.keys()}
    if 2 * len(absent) > len(usable) and any(part.active_timeout is None for part in training):
        key = min(absent)
        raise FedsentryError(
            f"The files share only {len(usable) - len(absent)} of their {len(usable)} columns: {key}, "
            "for one, "
            f"is {absent[key]}. Give files from one exporter."
        )
    for part in parts:
        if lacking := sorted(usable - absent.keys() - part.titles.keys()):
            raise FedsentryError(
                f"The test data in {part.source} lacks {listing(lacking)}. Add or --drop them."
            )
    return absent | {key: "only in the test data" for part in parts for key in part.titles.keys() - usable}


def _official_test_rows(written: pl.Series) -> NDArray[np.bool_]:
    """A merged CICIoMT2024 keeps the download's split in its labels."""
    sides = {text: cleaned[1] for text in written.unique() if (cleaned := known.clean_name(text))}
    both = {"train", "test"} <= set(sides.values())
    return written.is_in([text for text, side in sides.items() if both and side == "test"]).to_numpy()


def _stray_words(cells: Cells, titles: dict[str, str]) -> list[str]:
    notes = []
    for column, words in cells.words.items():
        count, numbers = words.count(), np.count_nonzero(~np.isnan(cells.numbers_of([column])))
        if count < numbers and kind_of(column) != "destination port":
            notes.append(
                f"Column {titles[column]} holds numbers, but {count:,} of its cells hold text such as "
                f"{words.drop_nulls()[0][:40]!r}. Each is read as a category, or as missing if it is rare."
            )
    return notes
