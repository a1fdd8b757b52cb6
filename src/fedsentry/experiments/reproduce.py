"""`fedsentry.reproduce`: a paper's experiment, from its settings file in `papers/`."""

from dataclasses import asdict
from pathlib import Path
from typing import Any

from fedsentry.errors import FedsentryError, suggestion
from fedsentry.experiments.compare import OnProgress, checked_repeats
from fedsentry.experiments.papers import gfedprox, ids, platform, synthetic
from fedsentry.experiments.papers.request import Reproduction, Request
from fedsentry.report import write_report
from fedsentry.runs.folder import RunFolder
from fedsentry.runs.storage import save_json
from fedsentry.settings import Settings
from fedsentry.simulation.inputs import PathLike
from fedsentry.toml_file import read_toml

FORMAT = 1
EXPERIMENTS = {"ids": ids.run, "platform": platform.run, "gfedprox": gfedprox.run, "synthetic": synthetic.run}
# Each experiment sets these for itself, run by run.
_ITS_OWN = {"algorithm", "task", "split", "data", "test"}


def reproduce(
    name: str,
    data: PathLike | None = None,
    out: PathLike = "reproduction",
    *,
    repeats: int | None = None,
    on_round: OnProgress | None = None,
    **settings: Any,
) -> Reproduction:
    """Run the experiment into `out`, or go on with it.

    `settings` override the paper's, and the notes say so.
    """
    if name not in EXPERIMENTS:
        raise FedsentryError(f"There is no experiment {name!r}. {suggestion(name, EXPERIMENTS)}")
    if fixed := _ITS_OWN & settings.keys():
        raise FedsentryError(
            f"The experiment chooses its own {min(fixed)}. To vary it, use `fedsentry compare`."
        )
    if repeats is not None:
        repeats = checked_repeats(repeats)
    paper = read_toml(Path(__file__).with_name("papers") / f"{name}.toml", "paper's settings")
    path = Path(out)
    theirs, changes = paper.get("settings", {}), Settings.checked(settings).model_dump(include=set(settings))
    marker = path / f"{name}.json"
    if not marker.exists():
        RunFolder(path).check_unused()
        save_json(marker, {"format": FORMAT})

    request = Request(
        paper,
        Path(data) if data else None,
        path,
        repeats or paper.get("repeats", 1),
        theirs | changes,
        changes,
        on_round,
    )
    found = EXPERIMENTS[name](request)
    changed = [
        f"{key} is {str(value).removesuffix('.0')} here"
        + (f" and {theirs[key]} in the paper." if key in theirs else ".")
        for key, value in changes.items()
        if value != theirs.get(key) and key not in ("seed", "threads")
    ]
    if not theirs:
        unread = [*changes, *(["repeats"] if repeats else [])]
        changed = [f"{each} has no effect, as this experiment trains no model." for each in unread]
    result = Reproduction(found.tables, changed + found.notes + paper["notes"])
    save_json(marker, {"format": FORMAT, **asdict(result)})
    write_report(path)
    return result
