"""`flows`, `detect`, `calibrate` and `export`."""

import signal
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from enum import StrEnum
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, BinaryIO

import typer

import fedsentry
from fedsentry.cli.app import app
from fedsentry.errors import FedsentryError, listing

if TYPE_CHECKING:
    from fedsentry.detection.watch import Watch
    from fedsentry.traffic.sources import Source

Model = Annotated[Path, typer.Argument(metavar="MODEL", help="a model file or a run folder")]
Code = Annotated[str | None, typer.Option("--model", metavar="MODULE:FACTORY", help="your own model's code")]
Inputs = Annotated[list[str], typer.Argument(metavar="INPUT...", help="files, folders or globs")]
NoHeader = Annotated[
    bool, typer.Option("--no-header", help="tables have no header; their columns are 1, 2, ...")
]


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
    no_header: NoHeader = False,
    model: Code = None,
) -> None:
    """Score traffic with a trained model, and raise alerts."""
    from fedsentry.cli.remarks import Remarks
    from fedsentry.cli.terminal import note
    from fedsentry.detection.watch import Watch

    inputs = inputs or []
    watch = Watch(fedsentry.load(path, model), format_ == Format.CSV, every_row, header=not no_header)
    if not (inputs or interface):
        raise FedsentryError("No input was given. Name files, or - for standard input, or an --interface.")
    endless = follow or bool(interface)
    live = endless or "-" in inputs
    remarks = Remarks()
    with ExitStack() as stack:
        sources = _sources(watch, inputs, follow, interface, stack)
        read = [path, *map(Path, inputs), *(source.content for source in sources)]
        write, is_new = stack.enter_context(_output(out, live, read))
        if metrics is not None:
            from fedsentry.console.metrics import serving_detection

            stack.enter_context(serving_detection(watch.counts, metrics))
        if live:
            for number in (signal.SIGINT, signal.SIGTERM):
                signal.signal(number, lambda *_: watch.stop.set())
        for lines in watch.output(sources, together=endless, header=is_new):
            write(lines)
            if live:
                remarks.say_due([*watch.account.notes(), *watch.account.silence()])
    remarks.say_rest(watch.account.notes())
    counts = watch.counts()
    alerts = f", in {counts.alerts:,} alerts" if format_ == Format.EVE else ""
    note(f"Scored {counts.rows:,} rows and flagged {sum(counts.flagged.values()):,}{alerts}.")


@app.command()
def export(
    path: Model,
    onnx: Annotated[Path, typer.Option(metavar="FILE", help="the file to write")],
    model: Code = None,
) -> None:
    """Write a model, encoder included, for ONNX Runtime."""
    from fedsentry.runs.outputs import claimed

    with claimed(onnx, [path]):
        fedsentry.load(path, model).to_onnx(onnx)


def _sources(
    watch: "Watch", inputs: list[str], follow: bool, interface: str | None, stack: ExitStack
) -> "list[Source]":
    from fedsentry import flows
    from fedsentry.cli.terminal import note
    from fedsentry.traffic.sources import Source

    files = [each for each in inputs if each != "-"]
    sources = watch.scan.sources(files) if files else []
    if follow:
        if not all(Path(each).is_file() for each in files):
            note(f"Following {listing(map(str, sources))}. Files that come under other names are not read.")
        sources = [Source(str(each), stack.enter_context(flows.follow(str(each)))) for each in sources]
    if "-" in inputs:
        # Not sys.stdin, which Python cannot close at exit while a thread waits on it.
        sources.append(Source("standard input", open(0, "rb", closefd=False)))  # noqa: SIM115
    if interface:
        sources.append(Source(interface, stack.enter_context(flows.listen(interface, watch.account.tally))))
    return sources


@contextmanager
def _output(
    out: Path | None, live: bool, inputs: Iterable[object]
) -> Iterator[tuple[Callable[[bytes], object], bool]]:
    """A function that writes lines, and whether they are the first there.

    Live output is appended as it comes. Any other replaces the file once it is whole.
    """
    from fedsentry.runs.outputs import appending, claimed
    from fedsentry.runs.storage import replacing

    if out is None:
        yield partial(_write_at_once, sys.stdout.buffer), True
    elif out.exists() and not out.is_file() and not out.is_dir():
        with out.open("ab") as device:
            yield partial(_write_at_once, device), True
    elif live:
        with claimed(out, inputs), appending(out) as append:
            yield append, not out.stat().st_size
    else:
        with claimed(out, inputs), replacing(out) as file:
            yield file.write, True


def _write_at_once(file: BinaryIO, lines: bytes) -> None:
    file.write(lines)
    file.flush()
