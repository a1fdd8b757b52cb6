"""Sites in this process, many in one call. It is the engine for a GPU."""

from collections.abc import Mapping

from fedsentry.engines.threads import ThreadedSites
from fedsentry.training.kernel import kernel_for
from fedsentry.training.protocol import Reply, Task
from fedsentry.training.site import Site

_SITES_A_CALL = 64


class BatchedSites(ThreadedSites):
    def train(self, tasks: Mapping[str, Task]) -> dict[str, Reply]:
        # A faulty or a private site has local work of its own. The others go with those of like size.
        usual = sorted(
            (self.sites[name] for name in tasks if type(self.sites[name]) is Site),
            key=lambda site: -site.rows,
        )
        replies = super().train(
            {name: task for name, task in tasks.items() if type(self.sites[name]) is not Site}
        )
        for start in range(0, len(usual), _SITES_A_CALL):
            replies |= self._together(usual[start : start + _SITES_A_CALL], tasks)
        return {name: replies[name] for name in tasks if name in replies}

    def _together(self, sites: list[Site], tasks: Mapping[str, Task]) -> dict[str, Reply]:
        first, jobs = (
            sites[0],
            self._ask([site.name for site in sites], lambda site: site.job(tasks[site.name])),
        )
        card, optimizer = first.plan.card, first.optimizer
        trained = kernel_for(card.model, card.shape).train_together(
            tasks[first.name].model, card.encoder.inputs, list(jobs.values()), first.rule, optimizer
        )
        models = dict(zip(jobs, trained, strict=True))
        return self._ask(
            jobs,
            lambda site: site.finish(
                tasks[site.name], jobs[site.name], models[site.name], len(jobs[site.name].rows)
            ),
        )
