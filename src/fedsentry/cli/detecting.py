"""`flows`, `detect`, `calibrate` and `export`."""

import signal
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, BinaryIO

import typer

import fedsentry
from fedsentry.cli.app import app
from fedsentry.errors import FedsentryError

if TYPE_CHECKING:
    from fedsentry.traffic.sources import Source

Model = Annotated[Path, typer.Argument(metavar="MODEL", help="a model file or a run folder")]
Code = Annotated[str | None, typer.Option("--model", metavar="MODULE:FACTORY", help="your own model's code")]
Inputs = Annotated[list[str], typer.Argument(metavar="INPUT...", help="files, folders or globs")]


class Format(StrEnum):
    EVE = "eve"
    CSV = "csv"


@app.command()
def flows(
    inputs: Inputs,
    out: Annotated[Path, typer.Option(metavar="FILE", help="ends in .csv or .parquet")],
    rules: Annotated[
        Path | None, typer.Option(metavar="FILE.toml", help="labels by address, port and time")
    ] = None,
    active_timeout: Annotated[
        float | None,
        typer.Option(
            metavar="SECONDS", help="slices of connections; 0 keeps them whole [default: 10; 0 beside logs]"
        ),
    ] = None,
    label_by_name: Annotated[
        bool, typer.Option("--label-by-name", help="take each file's or folder's name as its flows' label")
    ] = False,
) -> None:
    """Write captures, Zeek or Suricata logs as one flow table."""
    from fedsentry.cli.terminal import note

    data = sys.stdin.buffer if inputs == ["-"] else inputs
    rows, tally = fedsentry.write_flows(
        data, out, rules=rules, active_timeout=active_timeout, label_by_name=label_by_name
    )
    for remark in tally.notes():
        note(remark)
    note(f"Wrote {rows:,} flows{f' from {tally.packets:,} packets' if tally.packets else ''} to {out}.")


@app.command()
def detect(
    path: Model,
    inputs: Annotated[
        list[str] | None,
        typer.Argument(metavar="INPUT...", help="files, folders or globs; - is standard input"),
    ] = None,
    format_: Annotated[Format, typer.Option("--format")] = Format.EVE,
    every_row: Annotated[
        bool, typer.Option("--all", help="csv: a row for each input row; eve: an alert for each flagged row")
    ] = False,
    out: Annotated[Path | None, typer.Option(metavar="FILE", help="instead of standard output")] = None,
    follow: Annotated[bool, typer.Option("--follow", help="wait for new lines, across rotation")] = False,
    interface: Annotated[str | None, typer.Option(metavar="NAME", help="capture live")] = None,
    metrics: Annotated[int | None, typer.Option(metavar="PORT", help="serve Prometheus on loopback")] = None,
    model: Code = None,
) -> None:
    """Score traffic with a trained model, and raise alerts."""
    from fedsentry.cli.terminal import note
    from fedsentry.detection.watch import Watch
    from fedsentry.runs.outputs import check_output

    detector, inputs = fedsentry.load(path, model), inputs or []
    if not (inputs or interface):
        raise FedsentryError("No input was given. Name files, or - for standard input, or an --interface.")
    live = follow or bool(interface) or "-" in inputs
    with ExitStack() as stack:
        sources = _sources(inputs, follow, interface, stack)
        if out:
            check_output(out, [path, *map(Path, inputs), *(source.content for source in sources)])
        watch = Watch(detector, sources, format_ == Format.CSV, every_row)
        if metrics is not None:
            from fedsentry.console.metrics import serving_detection

            stack.enter_context(serving_detection(watch.counts, metrics))
        if live:
            for number in (signal.SIGINT, signal.SIGTERM):
                signal.signal(number, lambda *_: watch.stop.set())
        file, bad_lines = stack.enter_context(_output(out, live)), 0
        for lines in watch.output(
            together=follow or bool(interface), header=not (out and file.seekable() and file.tell())
        ):
            file.write(lines)
            file.flush()
            # Ever more rarely, so that a broken log does not flood the journal.
            if live and watch.reading.tally.bad_lines > 2 * bad_lines:
                bad_lines = watch.reading.tally.bad_lines
                note(f"Bad lines so far: {bad_lines:,}; the first is {watch.reading.tally.first_bad_line}.")
    for remark in watch.reading.tally.notes():
        note(remark)
    counts = watch.counts()
    alerts = f", in {counts['alerts']:,} alerts" if format_ == Format.EVE else ""
    note(f"Scored {counts['rows']:,} rows and flagged {sum(counts['flagged'].values()):,}{alerts}.")


@app.command()
def export(
    path: Model,
    onnx: Annotated[Path, typer.Option(metavar="FILE", help="the file to write")],
    model: Code = None,
) -> None:
    """Write a model, encoder included, for ONNX Runtime."""
    from fedsentry.runs.outputs import check_output

    check_output(onnx, [path])
    fedsentry.load(path, model).to_onnx(onnx)


def _sources(inputs: list[str], follow: bool, interface: str | None, stack: ExitStack) -> "list[Source]":
    from fedsentry import flows
    from fedsentry.traffic.sources import Source, sources_of

    files = [each for each in inputs if each != "-"]
    sources = sources_of(files) if files else []
    if follow:
        sources = [Source(str(each), stack.enter_context(flows.follow(str(each)))) for each in sources]
    if "-" in inputs:
        # Not sys.stdin, which Python cannot close at exit while a thread waits on it.
        sources.append(Source("standard input", open(0, "rb", closefd=False)))  # noqa: SIM115
    if interface:
        sources.append(Source(interface, stack.enter_context(flows.listen(interface))))
    return sources


@contextmanager
def _output(out: Path | None, live: bool) -> Iterator[BinaryIO]:
    """Live output is appended as it comes. Any other replaces the file once it is whole."""
    from fedsentry.runs.storage import replacing

    if out is None:
        yield sys.stdout.buffer
    elif live or (out.exists() and not out.is_file()):
        out.parent.mkdir(parents=True, exist_ok=True)
        with out.open("ab") as file:
            yield file
    else:
        with replacing(out) as whole:
            yield whole
