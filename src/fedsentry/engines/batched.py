"""Sites in this process, many at once in one call. It is the engine for a GPU."""

from fedsentry.engines.threads import ThreadedSites
from fedsentry.training.site import Site
from fedsentry.training.trainer import Trainer

_SITES_A_CALL = 64


class BatchedSites(ThreadedSites):
    train_together = staticmethod(Trainer.at_once)

    def _companions(self, site: Site) -> int:
        return _SITES_A_CALL
