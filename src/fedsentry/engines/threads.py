"""Sites in this process, on threads."""

from collections.abc import Callable, Collection, Mapping, Sequence
from typing import TypeVar

from fedsentry.algorithms.parts import Vector
from fedsentry.features.summary import Summary
from fedsentry.parallel import in_parallel
from fedsentry.training.protocol import Evaluation, Plan, Reply, Review, Task
from fedsentry.training.site import Site

Answer = TypeVar("Answer")
# With fewer inputs than this at a site, threads would spend the round waiting for the GIL.
_WORTH_A_THREAD = 30_000


class ThreadedSites:
    def __init__(self, sites: Sequence[Site], threads: int) -> None:
        self.sites, self.threads = {site.name: site for site in sites}, threads

    def summarise(self, encoding: str) -> dict[str, Summary]:
        return self._ask(self.sites, lambda site: site.summarise(encoding))

    def prepare(self, plan: Plan) -> None:
        self._ask(self.sites, lambda site: site.prepare(plan))
        rows = sum(site.rows for site in self.sites.values()) / len(self.sites)
        if rows * plan.card.encoder.width * plan.card.window < _WORTH_A_THREAD and plan.settings.epochs <= 1:
            self.threads = 1

    def train(self, tasks: Mapping[str, Task]) -> dict[str, Reply]:
        return self._ask(tasks, lambda site: site.train(tasks[site.name]))

    def evaluate(self, model: Vector) -> dict[str, Evaluation]:
        holding = [name for name, site in self.sites.items() if any(site.holdings[1:])]
        return self._ask(holding, lambda site: site.evaluate(model))

    def review(self, model: Vector) -> dict[str, Review]:
        return self._ask(self.sites, lambda site: site.review(model))

    def explain(self, names: Sequence[str], model: Vector, baseline: tuple[float, ...]) -> dict[str, Vector]:
        return self._ask(names, lambda site: site.explain(model, baseline))

    def _ask(self, names: Collection[str], question: Callable[[Site], Answer | None]) -> dict[str, Answer]:
        # Largest first, so that no thread is left with a long job at the end.
        queue = sorted((self.sites[name] for name in names), key=lambda site: -site.rows)
        answers = dict(
            zip((site.name for site in queue), in_parallel(question, queue, self.threads), strict=True)
        )
        return {name: answer for name in names if (answer := answers[name]) is not None}
