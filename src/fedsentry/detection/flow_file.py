"""`fedsentry.write_flows`: captures and logs as one table in a file."""

import os
import tempfile
from pathlib import Path

import polars as pl

from fedsentry import flows
from fedsentry.errors import FedsentryError
from fedsentry.runs.outputs import check_output
from fedsentry.runs.spreadsheet import to_csv
from fedsentry.runs.storage import replacing
from fedsentry.settings import Settings
from fedsentry.traffic.file_labels import file_labels
from fedsentry.traffic.label_columns import label_column
from fedsentry.traffic.names import key_of
from fedsentry.traffic.part import keyed
from fedsentry.traffic.slices import one_timeout, timeout_for_captures, timeout_in
from fedsentry.traffic.sources import Data, Source, captures_last, sources_of
from fedsentry.traffic.stream import Reading

_EMPTY = pl.LazyFrame(
    schema=["ts", "uid", "id.orig_h", "id.orig_p", "id.resp_h", "id.resp_p", "proto", "community_id"]
)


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
    check_output(path, [source.content for source in sources])
    settings = Settings.checked({"active_timeout": active_timeout})
    asked = settings.active_timeout
    names = file_labels(sources, settings)
    sources = names.sources
    several = len(sources) > 1
    by_name = label_by_name or (several and not names.doubt(sources))
    labeller = flows.read_rules(Path(rules)) if rules else None
    timeouts, rows = {"the setting active_timeout": asked}, 0
    # The columns are known only once every input is read, so the chunks wait on disk.
    with (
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
                labelled = _labelled(flows.with_community_id(chunk), source, labeller, by_name)
                (labelled.with_columns(file=pl.lit(source.name)) if several else labelled).write_ipc(part)
                spooled[n, len(spooled)], rows = pl.scan_ipc(part, glob=False), rows + chunk.height
        table = pl.concat([spooled[key] for key in sorted(spooled)] or [_EMPTY], how="diagonal_relaxed")
        columns = [key_of(title) for title in table.collect_schema()]
        if path.suffix.lower() == ".parquet":
            table.sink_parquet(file)
        else:
            file.write(to_csv(table.clear().collect()))
            for batch in table.collect_batches():
                file.write(to_csv(batch, header=False))
    if labeller:
        reading.tally.label_notes += labeller.unmatched()
    elif several and not by_name and not label_column(columns, settings, str(path)):
        reading.tally.label_notes.append(
            f"The flows have no labels, since {names.doubt(sources)}. "
            "To label them, pass --rules or --label-by-name."
        )
    return rows, reading.tally


def _labelled(chunk: pl.DataFrame, source: Source, rules: flows.Rules | None, by_name: bool) -> pl.DataFrame:
    if rules:
        written = chunk.get_column("label", default=None)
        return chunk.with_columns(label=pl.coalesce(rules.label(chunk), written))
    if by_name and source.file_label and not label_column(keyed(chunk).columns, Settings(), str(source)):
        return chunk.with_columns(label=pl.lit(source.file_label))
    return chunk
