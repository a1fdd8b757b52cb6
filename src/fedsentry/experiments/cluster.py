"""`compare --ray`: a grid's runs as tasks on a Ray cluster.

The nodes need fedsentry, and no shared folder.
"""

import importlib.util
import logging
import os
import tempfile
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path

from fedsentry.errors import FedsentryError
from fedsentry.runs.storage import replacing, writing
from fedsentry.settings import Settings
from fedsentry.simulation.simulate import simulate
from fedsentry.traffic.table import Table

_RETRIES = 5


def run_on_ray(
    address: str, grid: Mapping[str, Settings], table_of: Callable[[Settings], Table], path: Path
) -> Iterator[str]:
    """Yields each run's name once its folder under `path` is whole.

    A run whose node dies starts again elsewhere.
    """
    if not importlib.util.find_spec("ray"):
        raise FedsentryError("--ray needs the ray extra. In the project's folder: pip install '.[ray]'")
    if any(cell.engine != "local" for cell in grid.values()):
        raise FedsentryError("--ray does not go with --engine flare. Leave out one of the two.")
    os.environ["RAY_USAGE_STATS_ENABLED"] = "0"
    import ray

    try:
        ray.init(address, log_to_driver=False, logging_level=logging.ERROR, ignore_reinit_error=True)
    except (ConnectionError, ValueError, RuntimeError) as error:
        raise FedsentryError(
            f"Cannot join the Ray cluster at {address}: {error} Check `ray status`."
        ) from None
    try:
        task = ray.remote(num_cpus=1, max_retries=_RETRIES)(_run)
        tables = {cell.site_column: table_of(cell) for cell in grid.values()}
        stored = {column: ray.put(table) for column, table in tables.items()}
        waiting = {task.remote(stored[cell.site_column], cell): name for name, cell in grid.items()}
        while waiting:
            (done,), _ = ray.wait(list(waiting))
            try:
                files = ray.get(done)
            except ray.exceptions.RayError as error:
                cause = getattr(error, "cause", None) or str(error).strip().splitlines()[-1]
                raise FedsentryError(
                    f"{waiting[done]} failed on the cluster: {cause} Finished runs are kept."
                ) from None
            _unpack(files, path / waiting[done])
            yield waiting.pop(done)
    finally:
        ray.shutdown()


def _run(table: Table, settings: Settings) -> dict[str, bytes]:
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        simulate(table, settings.model_copy(update={"threads": 1}), folder, False)
        return {
            each.relative_to(folder).as_posix(): each.read_bytes()
            for each in folder.rglob("*")
            if each.is_file()
        }


def _unpack(files: dict[str, bytes], folder: Path) -> None:
    arriving = folder.with_name(f".{folder.name}.partial")
    # Until the settings are there, nothing takes the folder for a run.
    for name in sorted(files, key=lambda name: name.endswith("config.toml")):
        with replacing(arriving / name) as file:
            file.write(files[name])
    with writing(folder):
        arriving.replace(folder)
