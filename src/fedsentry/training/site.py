"""One site: it summarises its rows, trains on them and scores models. The rows never leave it."""

import math
import time
import zlib
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from fedsentry.algorithms import CLIENT_RULES
from fedsentry.algorithms.optimizers import LocalOptimizer
from fedsentry.algorithms.parts import State, Update, Vector
from fedsentry.algorithms.sparse import hold_back
from fedsentry.features.grid import LEAST_ROWS
from fedsentry.features.summary import Summary, describe
from fedsentry.runs.model_file import Card
from fedsentry.runs.site_state import SiteState
from fedsentry.traffic.cells import Rows
from fedsentry.training.attribution import MEAN_ROWS, attributions, mean_inputs
from fedsentry.training.holding import Holding, score_counts, tallies, tally
from fedsentry.training.kernel import kernel_for
from fedsentry.training.protocol import Evaluation, Plan, Reply, Review, Task
from fedsentry.training.trainer import Job, trainer_for

LOSS_ROWS = 512
# A class that a site lacks counts as this much of its usual share.
_UNSEEN = 0.01
_EXPLAINED_ROWS = 32


class Site:
    def __init__(
        self, name: str, train: Holding, validation: Holding, test: Holding, state: SiteState
    ) -> None:
        self.name, self.holdings, self.state = name, (train, validation, test), state

    @property
    def rows(self) -> int:
        return len(self.holdings[0])

    def summarise(self, encoding: str) -> Summary:
        train, labels = self.holdings[0], self.holdings[0].labels
        benign = np.isin(labels.names, labels.benign)[labels.index]
        counts = {name: count for name, count in labels.counts().items() if count}
        columns = describe(train.cells.take(train.rows), benign, encoding, labels.index)
        return Summary(counts, columns, labels.benign, train.active_timeout)

    def prepare(self, plan: Plan) -> None:
        self.plan, self.rule = plan, CLIENT_RULES[plan.settings.client_rule].of(plan.settings)
        self.optimizer = LocalOptimizer.of(plan.settings)
        kernel = kernel_for(plan.card.model, replace(plan.card.shape, dropout=plan.settings.dropout))
        self.trainer = trainer_for(kernel, self.rule, self.optimizer)
        self.training, self.validation, self.test = (each.examples(plan.card) for each in self.holdings)
        shares, known = np.array(plan.class_shares), np.array(plan.class_shares) > 0
        weights = np.where(known, shares, 1) ** -plan.settings.class_weight_power
        self.class_weights = (weights / np.average(weights, weights=shares)).astype(np.float32)
        # The loss expects this site's own mix of classes, so that local work need not learn it.
        excess = self._mix() / np.where(known, shares, 1)
        # A class that no site has is to be ruled out, unless an earlier model has learnt it.
        excess[~known] = 0 if plan.settings.start_from else 1 - _UNSEEN
        self.shift = (plan.settings.prior_shift * np.log(excess + _UNSEEN)).astype(np.float32)

    def _mix(self) -> Vector:
        return np.bincount(self.training.labels, minlength=len(self.plan.card.classes)) / self.rows

    @property
    def steps(self) -> int:
        """Of a whole round."""
        epochs = 1 if self.rule.full_batch else self.plan.settings.epochs
        return math.ceil(epochs * math.ceil(self.rows / self.plan.settings.batch))

    def train(self, task: Task) -> Reply | None:
        job = self.job(task)
        w, done = self.trainer.alone(task.model, self.plan.card.encoder.inputs, job)
        return self.finish(task, job, w, done, *losses(self.plan.card, task.model, [job]))

    def finish(self, task: Task, job: Job, w: Vector, done: int, loss: float) -> Reply:
        """The reply, once `done` steps of the job have led to the model w."""
        whole = self.rule.full_batch
        update, remarks = self._update(task, job.own, w, 1 if whole else done, loss)
        own = tally(self.plan.card, w, self.test.whole) if len(self.test) else None
        return Reply(update, own, not whole and (task.share < 1 or done < len(job.rows)), remarks)

    def _own_state(self, task: Task) -> State:
        return self.state.before(task.round) if self.rule.sends_control or self.plan.settings.sparsity else {}

    def _update(
        self, task: Task, own: State, w: Vector, steps: int, loss: float | None
    ) -> tuple[Update, dict[str, float]]:
        """With the rule's remarks."""
        delta: Vector = w - task.model
        control, kept = self.rule.finish(delta, task.lr * steps, task.shared, own)
        if sparsity := self.plan.settings.sparsity:
            delta, kept["held_back"] = hold_back(delta + own.get("held_back", 0), sparsity)
        # One round that diverged must not spoil all later ones.
        if kept and all(np.isfinite(each).all() for each in kept.values()):
            self.state.save(task.round, kept)
        remarks = self.rule.remarks(w, task.model, self.trainer.kernel.layout)
        return Update(delta, self.rows, steps, loss, control), remarks

    def evaluate(self, model: Vector) -> Evaluation:
        return evaluations([self], model)[0]

    def review(self, model: Vector) -> Review:
        card = self.plan.card
        benign = np.flatnonzero(np.take(card.is_benign, self.training.labels))
        mean = (
            mean_inputs(card, self.training, self._sample(benign, MEAN_ROWS))
            if len(benign) >= LEAST_ROWS
            else None
        )
        return Review(score_counts(card, model, self.validation), score_counts(card, model, self.test), mean)

    def explain(self, model: Vector, baseline: tuple[float, ...]) -> Vector | None:
        if self.rows < LEAST_ROWS:
            return None
        card, rows = (
            self.plan.card.model_copy(update={"baseline": baseline}),
            self._sample(np.arange(self.rows), _EXPLAINED_ROWS),
        )
        effects: Vector = np.abs(attributions(card, model, self.training, rows)[1]).mean(axis=0)
        return effects

    def _sample(self, rows: Rows, most: int) -> Rows:
        return self.rng(0).choice(rows, min(len(rows), most), replace=False)

    def rng(self, round_: int, purpose: int = 0) -> np.random.Generator:
        return seeded(self.plan.settings.seed, self.name, round_, purpose)

    def job(self, task: Task) -> Job:
        """The round's batches."""
        batch, rng, own = self.plan.settings.batch, self.rng(task.round), self._own_state(task)
        whole, steps = self.rule.full_batch, math.ceil(self.rows / batch)
        done = steps if whole else max(1, int(task.share * self.steps))
        order = np.zeros((math.ceil(done / steps), steps * batch), np.intp)
        for epoch in order:
            epoch[: self.rows] = rng.permutation(self.rows)
        rows, sample = order.reshape(-1, batch)[:done], order[0, : min(self.rows, LOSS_ROWS)]
        weights = self.class_weights[self.training.labels[rows]]
        # The last batch of an epoch is filled up with padding.
        last = self.rows - (steps - 1) * batch
        weights[steps - 1 :: steps] *= (np.arange(batch) < last) * (1 if whole else batch / last)
        weights /= self.rows if whole else batch
        drift, seed = self.rule.drift(task.shared, own), int(rng.integers(2**31))
        until = math.inf if task.seconds is None or whole else time.monotonic() + task.seconds
        return Job(self.training, rows, weights, sample, own, self.shift, drift, task.lr, seed, until)


def losses(card: Card, model: Vector, jobs: Sequence[Job]) -> list[float]:
    found = tallies(card, model, [(job.examples, job.sample) for job in jobs])
    return [each.loss / len(job.sample) for job, each in zip(jobs, filter(None, found), strict=True)]


def evaluations(sites: Sequence[Site], model: Vector) -> list[Evaluation]:
    pieces = [each.whole for site in sites for each in (site.validation, site.test)]
    found = tallies(sites[0].plan.card, model, pieces)
    return list(map(Evaluation, found[::2], found[1::2]))


def seeded(seed: int, site: str, round_: int, purpose: int) -> np.random.Generator:
    """Depends on nothing that ran before, so neither threads nor a resume can change it."""
    return np.random.default_rng(np.array([seed, zlib.crc32(site.encode()), round_, purpose], np.uint32))
