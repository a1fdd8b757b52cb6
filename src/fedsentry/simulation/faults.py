"""Sites that are broken on purpose."""

from dataclasses import replace

import numpy as np

from fedsentry.errors import FedsentryError
from fedsentry.settings import Settings
from fedsentry.training.private_site import PrivateSite
from fedsentry.training.protocol import Plan, Reply, Task
from fedsentry.training.site import Site

_FACTORS = {"sign": -4.0, "scale": 20.0, "nan": np.nan}
_FAULTS_RNG = 1


def faults_by_site(settings: Settings, sites: int) -> list[str | None]:
    """The first fault spoils the first sites, and each further one the sites after those."""
    asked = [(kind, int(count)) for kind, _, count in (fault.partition(":") for fault in settings.fault)]
    if (total := sum(count for _, count in asked)) > sites:
        raise FedsentryError(f"--fault spoils {total} sites, but there are only {sites}. Lower its count.")
    return [*(kind for kind, count in asked for _ in range(count)), *[None] * (sites - total)]


class FaultySite(Site):
    def __init__(self, site: Site, fault: str) -> None:
        vars(self).update(vars(site))
        self.fault = fault

    def prepare(self, plan: Plan) -> None:
        super().prepare(plan)
        if self.fault == "flip":
            self.training = replace(self.training, labels=(self.training.labels + 1) % len(plan.card.classes))
        elif self.fault == "noise":
            self.training = replace(
                self.training,
                packed=self.rng(0, _FAULTS_RNG).permuted(np.asarray(self.training.packed), axis=0),
            )

    def train(self, task: Task) -> Reply | None:
        chance = self.rng(task.round, _FAULTS_RNG).random()
        if self.fault == "drop" and chance < 0.5:
            return None
        reply = super().train(replace(task, share=task.share * chance) if self.fault == "slow" else task)
        if reply is None or self.fault not in _FACTORS:
            return reply
        return replace(reply, update=replace(reply.update, delta=reply.update.delta * _FACTORS[self.fault]))


class _FaultyPrivateSite(FaultySite, PrivateSite):
    pass


def spoilt(site: Site, fault: str | None) -> Site:
    if fault is None:
        return site
    return (_FaultyPrivateSite if isinstance(site, PrivateSite) else FaultySite)(site, fault)
