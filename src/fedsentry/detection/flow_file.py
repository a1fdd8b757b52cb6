"""`fedsentry.write_flows`: captures and logs as one table in a file."""

import os
import tempfile
from pathlib import Path

import polars as pl

from fedsentry import flows
from fedsentry.errors import FedsentryError, listing
from fedsentry.runs.outputs import claimed
from fedsentry.runs.spreadsheet import to_csv
from fedsentry.runs.storage import replacing
from fedsentry.settings import Settings
from fedsentry.traffic.file_labels import FileLabels, file_labels
from fedsentry.traffic.label_columns import label_column
from fedsentry.traffic.names import key_of
from fedsentry.traffic.slices import one_timeout, timeout_for_captures, timeout_in
from fedsentry.traffic.sources import Data, Source, captures_last, sources_of
from fedsentry.traffic.stream import Reading

Chunks = list[tuple[Source, pl.LazyFrame]]


def write_flows(
    data: Data,
    out: str | os.PathLike[str],
    *,
    rules: str | os.PathLike[str] | None = None,
    active_timeout: float | None = None,
    label_by_name: bool = False,
) -> tuple[int, flows.Tally]:
    """Write CSV or Parquet, by the ending of `out`. Returns the rows, and an account of what became none.

    Flows with no label column get the names of their files as labels if one of those is benign, or with
    `label_by_name`.
    """
    path = Path(out)
    reading = Reading(strict=False)
    sources = sources_of(data, reading.tally)
    if path.suffix.lower() not in (".csv", ".parquet"):
        raise FedsentryError(f"Cannot tell a format from the name {path}. End it in .csv or .parquet.")
    settings = Settings.checked({"active_timeout": active_timeout})
    asked = settings.active_timeout
    names = file_labels(sources, settings)
    labeller = flows.read_rules(Path(rules)) if rules else None
    timeouts, rows = {"the setting active_timeout": asked}, 0
    # The columns are known only once every input is read, so the chunks wait on disk.
    with (
        claimed(path, [source.content for source in sources]),
        replacing(path) as file,
        tempfile.TemporaryDirectory(dir=path.parent, prefix=".") as folder,
    ):
        spooled: dict[tuple[int, int], pl.LazyFrame] = {}
        for n, source in captures_last(sources):
            reading.active_timeout = timeout_for_captures(asked, timeouts.values())
            for chunk in source.chunks(reading):
                if (timeout := timeout_in(chunk, str(source))) is None:
                    raise FedsentryError(
                        f"{source} is no capture or flow log. "
                        "Give pcap, pcapng, Zeek's conn.log or Suricata's eve.json."
                    )
                one_timeout(timeouts := timeouts | {str(source): timeout})
                part = Path(folder) / f"{len(spooled)}.arrow"
                _ruled(flows.with_community_id(chunk), labeller).write_ipc(part)
                spooled[n, len(spooled)] = pl.scan_ipc(part, glob=False)
                rows += chunk.height
        if not rows:
            raise reading.tally.nothing_in(f"No flow was found in {listing(map(str, sources))}.")
        chunks = [(names.sources[n], chunk) for (n, _), chunk in sorted(spooled.items())]
        if label_by_name or len(sources) > 1:
            chunks = _labelled_by_name(chunks, names, label_by_name, reading.tally)
        if len(sources) > 1:
            chunks = [(source, chunk.with_columns(file=pl.lit(source.name))) for source, chunk in chunks]
        table = pl.concat([chunk for _, chunk in chunks], how="diagonal_relaxed")
        if path.suffix.lower() == ".parquet":
            table.sink_parquet(file)
        else:
            file.write(to_csv(table.clear().collect()))
            for batch in table.collect_batches():
                file.write(to_csv(batch, header=False))
    if labeller:
        reading.tally.label_notes += labeller.unmatched()
    return rows, reading.tally


def _ruled(chunk: pl.DataFrame, rules: flows.Rules | None) -> pl.DataFrame:
    if not rules:
        return chunk
    return chunk.with_columns(label=pl.coalesce(rules.label(chunk), chunk.get_column("label", default=None)))


def _labelled_by_name(chunks: Chunks, names: FileLabels, asked: bool, tally: flows.Tally) -> Chunks:
    """The chunks that have no label column get their file's name, unless that would be an unsure guess."""

    def needs_label(source: Source, chunk: pl.LazyFrame) -> bool:
        columns = [key_of(title) for title in chunk.collect_schema()]
        return bool(source.file_label) and not label_column(columns, Settings(), str(source))

    unlabelled = [source for source, chunk in chunks if needs_label(source, chunk)]
    doubt = "" if asked or not unlabelled else names.doubt(unlabelled)
    if doubt:
        tally.label_notes.append(
            f"The names of the files were not written as labels: {doubt}. "
            "To label the flows, pass --rules or --label-by-name."
        )
        return chunks
    return [
        (source, chunk.with_columns(label=pl.lit(source.file_label)) if needs_label(source, chunk) else chunk)
        for source, chunk in chunks
    ]
