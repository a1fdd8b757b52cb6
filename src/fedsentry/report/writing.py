"""`write_report`."""

from pathlib import Path

from fedsentry.errors import FedsentryError
from fedsentry.report.blocks import Page
from fedsentry.report.experiment_page import comparison_page, reproduction_page
from fedsentry.report.members import for_members
from fedsentry.report.rendering import standalone
from fedsentry.report.run import read_run
from fedsentry.report.run_page import report_page
from fedsentry.runs.storage import load_json, replacing

_PAPERS = ("ids", "platform", "gfedprox", "synthetic")


def write_report(path: Path, members: bool = False, out: Path | None = None) -> Path:
    """Write the report of a run, a comparison or a reproduction, by default into its folder.

    With `members`, it leaves out the sites that do not share their scores.
    """
    if out and (out.is_dir() or out.suffix.lower() not in (".html", ".htm")):
        raise FedsentryError(f"{out} is no name for a report. Give --out a file that ends in .html.")
    content = standalone(_page(path, members))
    out = out or path / ("report-members.html" if members else "report.html")
    with replacing(out) as file:
        file.write(content)
    return out


def _page(path: Path, members: bool) -> Page:
    if (path / "events.jsonl").is_file() or (path / "run.json").is_file():
        run = read_run(path)
        return report_page(*for_members(run)) if members else report_page(run)
    if members:
        raise FedsentryError(f"{path} holds no run, and --members is for a single run. Give a run's folder.")
    if (path / "comparison.json").is_file():
        return comparison_page(path)
    for file in (path / f"{name}.json" for name in _PAPERS):
        if file.is_file() and "tables" in load_json(file):
            return reproduction_page(file)
    raise FedsentryError(
        f"{path} holds no run, and no finished comparison or reproduction. "
        "Give the --out folder of train, compare or reproduce."
    )
