"""Sites in this process, on threads. Where there are many, the small ones share their compiled calls."""

from collections.abc import Callable, Collection, Mapping, Sequence
from typing import TypeVar

from fedsentry.algorithms.parts import Vector
from fedsentry.features.summary import Summary
from fedsentry.parallel import in_parallel
from fedsentry.training.protocol import Evaluation, Plan, Reply, Review, Task
from fedsentry.training.site import Site, evaluations, losses
from fedsentry.training.trainer import MOST_IN_TURN, Trainer

Answer = TypeVar("Answer")
Group = list[Site]
# With fewer sites, sharing calls saves less than one more kernel takes to compile.
_MANY_SITES = 64


class ThreadedSites:
    train_together = staticmethod(Trainer.in_turn)

    def __init__(self, sites: Sequence[Site], threads: int) -> None:
        self.sites, self.threads = {site.name: site for site in sites}, threads

    def summarise(self, encoding: str) -> dict[str, Summary]:
        return self._ask(self.sites, lambda site: site.summarise(encoding))

    def prepare(self, plan: Plan) -> None:
        self._ask(self.sites, lambda site: site.prepare(plan))

    def train(self, tasks: Mapping[str, Task]) -> dict[str, Reply]:
        def replies(group: Group) -> Sequence[Reply | None]:
            asked = [tasks[site.name] for site in group]
            if len(group) == 1:
                return [group[0].train(asked[0])]
            card, x, jobs = group[0].plan.card, asked[0].model, list(map(Site.job, group, asked))
            models = self.train_together(group[0].trainer, x, card.encoder.inputs, jobs)
            steps = [len(job.rows) for job in jobs]
            return list(map(Site.finish, group, asked, jobs, models, steps, losses(card, x, jobs)))

        return self._ask_groups(tasks, replies, self._companions)

    def evaluate(self, model: Vector) -> dict[str, Evaluation]:
        def scores(group: Group) -> list[Evaluation]:
            return evaluations(group, model) if len(group) > 1 else [group[0].evaluate(model)]

        holding = [name for name, site in self.sites.items() if any(site.holdings[1:])]
        return self._ask_groups(holding, scores, self._companions)

    def review(self, model: Vector) -> dict[str, Review]:
        return self._ask(self.sites, lambda site: site.review(model))

    def explain(self, names: Sequence[str], model: Vector, baseline: tuple[float, ...]) -> dict[str, Vector]:
        return self._ask(names, lambda site: site.explain(model, baseline))

    def _companions(self, site: Site) -> int:
        """How many sites, of this one's size or less, go into one call."""
        if len(self.sites) < _MANY_SITES:
            return 1
        room = len(site.trainer.kernel.buffer(site.plan.settings.batch, site.training))
        return max(1, min(room // site.steps, MOST_IN_TURN))

    def _ask(self, names: Collection[str], question: Callable[[Site], Answer | None]) -> dict[str, Answer]:
        return self._ask_groups(names, lambda group: [question(*group)], lambda site: 1)

    def _ask_groups(
        self,
        names: Collection[str],
        question: Callable[[Group], Sequence[Answer | None]],
        size: Callable[[Site], int],
    ) -> dict[str, Answer]:
        # Largest first, so that no thread is left with a long job at the end.
        queue = sorted((self.sites[name] for name in names), key=lambda site: -site.rows)
        # A faulty or a private site has local work of its own.
        groups = [[site] for site in queue if type(site) is not Site]
        usual, start = [site for site in queue if type(site) is Site], 0
        while start < len(usual):
            groups.append(usual[start : start + size(usual[start])])
            start += len(groups[-1])
        answers = {
            site.name: answer
            for group, found in zip(groups, in_parallel(question, groups, self.threads), strict=True)
            for site, answer in zip(group, found, strict=True)
        }
        return {name: answer for name in names if (answer := answers[name]) is not None}
