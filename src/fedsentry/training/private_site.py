"""A site under differential privacy. All it sends follows from one noisy summary and from noisy gradients."""

import hashlib
from dataclasses import replace
from functools import partial

import numpy as np

from fedsentry.algorithms.parts import Vector
from fedsentry.errors import FedsentryError
from fedsentry.features.summary import Summary
from fedsentry.privacy.accounting import Terms
from fedsentry.privacy.ledger import Account
from fedsentry.privacy.noise import Noise, SystemNoise, noised
from fedsentry.privacy.release import private_summary
from fedsentry.settings import Settings
from fedsentry.training.clipping import clipped_sum, descend
from fedsentry.training.kernel import kernel_for
from fedsentry.training.protocol import Evaluation, Reply, Review, Task
from fedsentry.training.site import Site, seeded

_NOISE_RNG = 2
# A step's sum is divided by at least this, or a tiny site would be thrown about by its noise.
_LEAST_BATCH = 64


class PrivateSite(Site):
    def __init__(self, site: Site, settings: Settings, account: Account | None) -> None:
        """A real site has an `account`. Only the simulator goes without, and seeds the noise."""
        super().__init__(site.name, *site.holdings, site.state)
        self.terms, self.account, self._seed = Terms.of(settings), account, settings.seed
        train = self.holdings[0]
        release = partial(
            private_summary,
            train.cells.take(train.rows),
            train.labels,
            settings.encoding,
            self.terms,
            self._noise(0),
        )
        self.summary = replace(
            account.summary(release) if account else release(), active_timeout=train.active_timeout
        )

    @property
    def rows(self) -> int:
        return self.summary.rows

    def summarise(self, encoding: str) -> Summary:
        return self.summary

    def evaluate(self, model: Vector) -> Evaluation:
        return Evaluation(None, None)

    def review(self, model: Vector) -> Review:
        return Review(None, None, None)

    def explain(self, model: Vector, baseline: tuple[float, ...]) -> None:
        return None

    def _mix(self) -> Vector:
        told = {name.casefold(): rows for name, rows in self.summary.classes.items()}
        return np.array([told.get(name.casefold(), 0) / self.rows for name in self.plan.card.classes])

    def train(self, task: Task) -> Reply | None:
        if task.model.dtype != np.float32 or task.model.shape != (self.trainer.kernel.layout.size,):
            raise FedsentryError("The coordinator's weights are not those of the run's model.")
        own = self._own_state(task)
        drift = self.rule.drift(task.shared, own)
        # `task.seconds` is not heeded, since the steps that fit a time would tell how many rows were drawn.
        steps = max(1, int(min(task.share, 1) * self.terms.steps_a_round))
        take = partial(self._noisy_steps, task, np.zeros_like(task.model) if drift is None else drift, steps)
        if self.account:
            question = f"{task.round} {steps} {task.lr} {hashlib.sha256(task.model.tobytes()).hexdigest()}"
            model = self.account.steps(question, steps, take)
        else:
            model = take()
        if model is None:
            return None
        update, remarks = self._update(task, own, model, steps, None)
        return Reply(update, None, steps < self.terms.steps_a_round, remarks)

    def _noisy_steps(self, task: Task, drift: Vector, steps: int) -> Vector:
        clip = self.plan.settings.clip
        card = self.plan.card
        rate = self.terms.sample_rate
        kernel = kernel_for(card.model, card.shape)
        noise = self._noise(task.round)
        loss = (self.class_weights, self.shift)
        w = task.model
        state = None
        for _ in range(steps):
            rows = np.flatnonzero(noise.random(len(self.training)) < rate)
            summed = clipped_sum(kernel, w, card.encoder.inputs, self.training, rows, loss, clip)
            noisy = noised(summed, clip, self.terms.noise, noise)
            gradient = (noisy / max(rate * self.rows, _LEAST_BATCH)).astype(np.float32)
            stepped, state = descend(
                kernel, self.rule, self.optimizer, task.lr, (gradient, w, task.model, drift), state
            )
            w = np.asarray(stepped)
        return w

    def _noise(self, round_: int) -> Noise:
        return SystemNoise() if self.account else seeded(self._seed, self.name, round_, _NOISE_RNG)
