"""One site: it summarises its rows, trains on them and scores models. The rows never leave it."""

import math
import time
import zlib
from dataclasses import replace

import numpy as np

from fedsentry.algorithms import CLIENT_RULES
from fedsentry.algorithms.optimizers import LocalOptimizer
from fedsentry.algorithms.parts import State, Update, Vector
from fedsentry.algorithms.sparse import hold_back
from fedsentry.features.grid import LEAST_ROWS
from fedsentry.features.summary import Summary, describe
from fedsentry.runs.site_state import SiteState
from fedsentry.traffic.cells import Rows
from fedsentry.training.attribution import attributions, mean_inputs
from fedsentry.training.holding import Holding, score_counts, tally
from fedsentry.training.kernel import Job, kernel_for
from fedsentry.training.protocol import Evaluation, Plan, Reply, Review, Task

LOSS_ROWS = 512
_LOSS_RNG = 3
# A class that a site lacks counts as this much of its usual share.
_UNSEEN = 0.01
_MEAN_ROWS, _EXPLAINED_ROWS = 64, 32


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
        columns = describe(train.cells.take(train.rows), benign, encoding)
        return Summary(counts, columns, labels.benign, train.active_timeout)

    def prepare(self, plan: Plan) -> None:
        self.plan, self.rule = plan, CLIENT_RULES[plan.settings.client_rule].of(plan.settings)
        self.optimizer = LocalOptimizer.of(plan.settings)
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

    def train(self, task: Task) -> Reply | None:
        card, job = self.plan.card, self.job(task)
        w, done = kernel_for(card.model, card.shape).train(
            task.model, card.encoder.inputs, job, self.rule, self.optimizer
        )
        return self.finish(task, job, w, done)

    def finish(self, task: Task, job: Job, w: Vector, done: int) -> Reply:
        """The reply, once `done` steps of the job have led to the model w."""
        card, whole = self.plan.card, self.rule.full_batch
        sample = (
            np.arange(self.rows)
            if self.rows <= LOSS_ROWS
            else self.rng(task.round, _LOSS_RNG).choice(self.rows, LOSS_ROWS, replace=False)
        )
        before = tally(card, task.model, self.training, sample)
        assert before is not None  # a site has at least one training row
        reply = self._reply(task, w, 1 if whole else done, before.loss / len(sample))
        return replace(
            reply,
            own=tally(card, w, self.test),
            partial=not whole and (task.share < 1 or done < len(job.rows)),
        )

    def _own_state(self, task: Task) -> State:
        return self.state.before(task.round) if self.rule.sends_control or self.plan.settings.sparsity else {}

    def _reply(self, task: Task, w: Vector, steps: int, loss: float | None) -> Reply:
        settings, card, own = self.plan.settings, self.plan.card, self._own_state(task)
        delta: Vector = w - task.model
        control, kept = self.rule.finish(delta, task.lr * steps, task.shared, own)
        if settings.sparsity:
            delta, kept["held_back"] = hold_back(delta + own.get("held_back", 0), settings.sparsity)
        # One round that diverged must not spoil all later ones.
        if kept and all(np.isfinite(each).all() for each in kept.values()):
            self.state.save(task.round, kept)
        layout = kernel_for(card.model, card.shape).layout
        remarks = self.rule.remarks(layout.part(w), layout.part(task.model))
        return Reply(Update(delta, self.rows, steps, loss, control), remarks=remarks)

    def evaluate(self, model: Vector) -> Evaluation:
        return self.scores(model)

    def scores(self, model: Vector) -> Evaluation:
        return Evaluation(
            tally(self.plan.card, model, self.validation), tally(self.plan.card, model, self.test)
        )

    def review(self, model: Vector) -> Review:
        card = self.plan.card
        benign = np.flatnonzero(np.take(card.is_benign, self.training.labels))
        mean = (
            mean_inputs(card, self.training, self._sample(benign, _MEAN_ROWS))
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
        settings, batch, rng = self.plan.settings, self.plan.settings.batch, self.rng(task.round)
        whole, steps = self.rule.full_batch, math.ceil(self.rows / batch)
        done = steps if whole else max(1, int(task.share * math.ceil(settings.epochs * steps)))
        rows = np.zeros((math.ceil(done / steps), steps * batch), np.intp)
        for epoch in rows:
            epoch[: self.rows] = rng.permutation(self.rows)
        rows = rows.reshape(-1, batch)[:done]
        weights = self.class_weights[self.training.labels[rows]]
        # The last batch of an epoch is filled up with padding.
        last = self.rows - (steps - 1) * batch
        weights[steps - 1 :: steps] *= (np.arange(batch) < last) * (1 if whole else batch / last)
        weights /= self.rows if whole else batch
        drift = self.rule.drift(task.shared, self._own_state(task))
        until = math.inf if task.seconds is None or whole else time.monotonic() + task.seconds
        return Job(self.training, rows, weights, self.shift, drift, task.lr, int(rng.integers(2**31)), until)


def seeded(seed: int, site: str, round_: int, purpose: int) -> np.random.Generator:
    """Depends on nothing that ran before, so neither threads nor a resume can change it."""
    return np.random.default_rng([seed, zlib.crc32(site.encode()), round_, purpose])
