"""What a site remembers from round to round."""

from dataclasses import dataclass
from pathlib import Path

from fedsentry.algorithms.parts import State
from fedsentry.runs.storage import load_arrays, save_arrays

FORMAT = 1


@dataclass(frozen=True)
class SiteState:
    """Keeps the state after a round and the one before it, since the server may repeat that round."""

    folder: Path

    def before(self, round_: int) -> State:
        earlier = self._earlier(round_)
        return load_arrays(earlier[-1], FORMAT)[0] if earlier else {}

    def save(self, round_: int, state: State) -> None:
        save_arrays(self.folder / f"{round_}.safetensors", state, FORMAT, "{}")
        for path in self._earlier(round_)[:-1]:
            path.unlink()

    def _earlier(self, round_: int) -> list[Path]:
        saved = sorted((int(path.stem), path) for path in self.folder.glob("[0-9]*.safetensors"))
        return [path for number, path in saved if number < round_]
