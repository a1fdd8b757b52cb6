"""Sources to one labelled table."""

import zlib
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import polars as pl
from numpy.typing import NDArray

from fedsentry import flows
from fedsentry.errors import FedsentryError, listing, suggestion
from fedsentry.settings import MAX_SITES, Settings
from fedsentry.traffic import known
from fedsentry.traffic.cells import Cells, as_text
from fedsentry.traffic.labels import MAX_CLASSES, Labels, group, label_column
from fedsentry.traffic.names import LABEL_COLUMNS, is_context, key_of, kind_of, why_not_a_feature
from fedsentry.traffic.order import Order, marks_of, order_of
from fedsentry.traffic.paths import stem_of
from fedsentry.traffic.slices import one_timeout, timeout_for_captures, timeout_in
from fedsentry.traffic.sources import Source, captures_last
from fedsentry.traffic.stream import Reading


@dataclass(frozen=True)
class Table:
    cells: Cells  # the columns that may be features, sorted by key
    titles: dict[str, str]  # every column's key, to its name as written
    left_out: dict[str, str]  # key to reason
    labels: Labels
    label_origin: str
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


@dataclass
class _Part:
    """What one source gave."""

    source: Source
    titles: dict[str, str] = field(default_factory=dict)
    label: str | None = None
    active_timeout: float | None = None
    left_out: dict[str, str] = field(default_factory=dict)
    cells: list[Cells] = field(default_factory=list)
    texts: list[pl.DataFrame] = field(default_factory=list)  # `label` and `site`
    marks: list[pl.DataFrame] = field(default_factory=list)

    @property
    def edition(self) -> int | None:
        return known.edition_of(self.titles)


def keyed(frame: pl.DataFrame) -> pl.DataFrame:
    return frame.rename({title: key_of(title) for title in frame.columns})


def read_table(sources: Sequence[Source], settings: Settings) -> Table:
    reading = Reading({key_of(settings.label), key_of(settings.site_column), *LABEL_COLUMNS})
    rules = flows.read_rules(settings.rules) if settings.rules else None
    read: dict[int, _Part] = {}
    for n, source in captures_last(sources):
        reading.active_timeout = timeout_for_captures(
            settings.active_timeout, [part.active_timeout for part in read.values()]
        )
        read[n] = _read(source, settings, reading, rules)
        _check_alike(next(iter(read.values())), read[n])
    parts, notes = [read[n] for n in range(len(sources))], reading.remarks()
    titles = {key: title for part in reversed(parts) for key, title in part.titles.items()}
    for name in (*settings.drop, *settings.keep):
        if key_of(name) not in titles:
            raise FedsentryError(
                f"There is no column {name!r} to drop or keep. {suggestion(name, titles.values())}"
            )
    left_out = {key: reason for part in parts for key, reason in part.left_out.items()}
    left_out = _not_shared(parts) | left_out
    columns = sorted(
        key for part in parts if not part.source.is_test for key in part.titles.keys() - left_out.keys()
    )

    sizes = [sum(map(len, part.cells)) for part in parts]
    chunks = [part.cells.pop(0) for part in parts for _ in range(len(part.cells))]
    cells = Cells.stack(chunks, list(dict.fromkeys(columns)))
    texts = pl.concat([text for part in parts for text in part.texts])
    names = list(dict.fromkeys(source.name for source in sources))
    is_test = np.repeat([source.is_test for source in sources], sizes)
    if parts[0].edition and not is_test.any():
        is_test = _official_test_rows(texts["label"])
    labels = group(texts["label"], MAX_CLASSES, "labels", is_ciciomt=bool(parts[0].edition))
    if known.is_trafficdata(titles):
        labels = Labels(tuple(name.lower() for name in labels.names), labels.index)
    origins = [f"column {titles[part.label]}" if part.label else "file or folder names" for part in parts]
    timeouts = {str(part.source): part.active_timeout for part in parts}
    if any(each is not None for each in timeouts.values()):
        timeouts["the setting active_timeout"] = settings.active_timeout
    return Table(
        cells=cells,
        titles=titles,
        left_out=left_out,
        labels=labels,
        label_origin=f"the rules in {settings.rules}" if rules else " and ".join(dict.fromkeys(origins)),
        sources=tuple(names),
        source=np.repeat(np.array([names.index(source.name) for source in sources], np.int32), sizes),
        is_test=is_test,
        order=order_of([marks for part in parts for marks in part.marks], notes),
        sites=group(texts["site"], MAX_SITES, "sites") if settings.site_column else None,
        notes=notes + _stray_words(cells, titles),
        active_timeout=one_timeout(timeouts),
    )


def _read(source: Source, settings: Settings, reading: Reading, rules: flows.Rules | None) -> _Part:
    part, site, unlabelled = _Part(source), key_of(settings.site_column), 0
    for chunk in source.chunks(reading):
        if chunk.is_empty():
            continue
        part.titles |= {key_of(title): title for title in chunk.columns}
        frame = keyed(chunk)
        part.active_timeout = one_timeout(
            {f"the start of {source}": part.active_timeout, "the rest": timeout_in(frame, str(source))}
        )
        if not part.cells:
            # A capture has no label column, and may stand beside a log that has.
            asked = "" if source.is_capture else settings.label
            part.label = label_column(frame.columns, asked, str(source))
            if site and site not in frame.columns and not source.is_test:
                raise FedsentryError(
                    f"{source} has no column {settings.site_column!r} to split by. "
                    f"{suggestion(site, frame.columns)}"
                )
        labels = _labels(frame, part, rules.label(chunk) if rules else None)
        texts = pl.DataFrame(
            {
                "label": labels.replace("", "benign") if "" in settings.benign else labels,
                "site": _text(frame, site),
            }
        )
        if (blank := texts["label"] == "").any():
            if settings.unlabelled == "refuse":
                row = sum(map(len, part.cells)) + int(blank.arg_true()[0]) + 1
                raise FedsentryError(
                    f"{source}: row {row} has no label. Label such rows, leave them out with "
                    "--set unlabelled=skip, or pass --benign '' if a blank means normal traffic."
                )
            frame, texts, unlabelled = (
                frame.filter(~blank),
                texts.filter(~blank),
                unlabelled + int(blank.sum()),
            )
        part.left_out |= _left_out(frame.columns, part, settings)
        part.cells.append(Cells.of(frame, sorted(frame.columns - part.left_out.keys())))
        part.texts.append(texts)
        part.marks.append(marks_of(frame))
    if unlabelled:
        reading.notes.append(f"{source}: {unlabelled:,} rows have no label and were left out.")
    if not any(map(len, part.cells)):
        raise FedsentryError(
            f"{source} has no rows. Give a table with a header and at least one labelled row."
        )
    return part


def _text(frame: pl.DataFrame, column: str) -> pl.Series:
    if column not in frame.columns:
        return pl.repeat("", frame.height, dtype=pl.String, eager=True)
    series = frame[column]
    return (
        as_text(series.fill_nan(None) if series.dtype.is_float() else series).str.strip_chars().fill_null("")
    )


def _labels(frame: pl.DataFrame, part: _Part, ruled: pl.Series | None) -> pl.Series:
    written = _text(frame, part.label or "")
    if part.label and part.active_timeout is not None:
        # Zeek's reader takes a dash as unset, but IoT-23 gives it as the detailed label of benign flows.
        written = written.replace("", "-") if "history" in frame.columns else written
    if ruled is not None:
        return ruled.fill_null(written)
    if part.label:
        return written
    name, content = part.source.file_label, part.source.content
    if not isinstance(content, Path):
        raise FedsentryError(
            f"No label column was recognised among {listing(frame.columns)}. Name it with label=."
        )
    if part.edition and known.clean_name(stem_of(content)):
        name = stem_of(content)
    return pl.repeat(name, frame.height, dtype=pl.String, eager=True)


def _left_out(columns: Sequence[str], part: _Part, settings: Settings) -> dict[str, str]:
    leaks, keep = known.leaks_in(part.edition), set(map(key_of, settings.keep))
    reasons = {
        key: reason
        for key in columns
        if key not in keep and (reason := leaks.get(key) or why_not_a_feature(key))
    }
    if settings.epsilon:
        reasons |= {key: "under privacy: it sums up other rows" for key in columns if is_context(key)}
    reasons |= dict.fromkeys(map(key_of, settings.drop), "asked for with --drop")
    reasons |= {key_of(settings.site_column): "names the sites", part.label or "": "the label"}
    return {key: reason for key, reason in reasons.items() if key in columns}


def _check_alike(first: _Part, last: _Part) -> None:
    both_flows = first.active_timeout is not None and last.active_timeout is not None
    if first.edition and last.edition and first.edition != last.edition:
        raise FedsentryError(
            f"{first.source} is the {first.edition}-column edition of CICIoMT2024 and {last.source} is the "
            f"{last.edition}-column edition. Their columns mean different things: use one edition."
        )
    if first.label != last.label and not (first.edition and last.edition) and not both_flows:
        origins = [
            f"column {part.titles[part.label]}" if part.label else "its name" for part in (first, last)
        ]
        raise FedsentryError(
            f"{first.source} takes its labels from {origins[0]}, and {last.source} from {origins[1]}. "
            "Give every file the same label column, and name it with --label."
        )


def _not_shared(parts: list[_Part]) -> dict[str, str]:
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
