"""One site: it summarises its rows, trains on them and scores models. The rows never leave it."""

import math
import time
import zlib

import numpy as np

from fedsentry.algorithms import CLIENT_RULES
from fedsentry.algorithms.parts import Update, Vector
from fedsentry.algorithms.sparse import hold_back
from fedsentry.features.grid import LEAST_ROWS
from fedsentry.features.summary import Summary, describe
from fedsentry.runs.site_state import SiteState
from fedsentry.traffic.cells import Rows
from fedsentry.training.attribution import attributions, mean_inputs
from fedsentry.training.holding import Holding, score_counts, tally
from fedsentry.training.kernel import Work, kernel_for
from fedsentry.training.protocol import Evaluation, Plan, Reply, Review, Task

LOSS_ROWS = 512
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
        self.training, self.validation, self.test = (each.examples(plan.card) for each in self.holdings)
        shares, known = np.array(plan.class_shares), np.array(plan.class_shares) > 0
        weights = np.where(known, shares, 1) ** -plan.settings.class_weight_power
        self.class_weights = (weights / np.average(weights, weights=shares)).astype(np.float32)
        # The loss expects this site's own mix of classes, so that local work need not learn it.
        excess = self._mix() / np.where(known, shares, 1)
        self.shift = (plan.settings.prior_shift * np.log(excess + _UNSEEN)).astype(np.float32)

    def _mix(self) -> Vector:
        return np.bincount(self.training.labels, minlength=len(self.plan.card.classes)) / self.rows

    def train(self, task: Task) -> Reply | None:
        settings, card, x = self.plan.settings, self.plan.card, task.model
        kernel, rng = kernel_for(card.model, card.shape), self.rng(task.round)
        work, partial = self._work(task, rng)
        before = tally(
            card, x, self.training, rng.choice(self.rows, min(self.rows, LOSS_ROWS), replace=False)
        )
        assert before is not None  # a site has at least one training row

        own = self.state.before(task.round) if self.rule.sends_control or settings.sparsity else {}
        drift = self.rule.drift(task.shared, own)
        w, done = kernel.train(
            x, card.encoder.inputs, self.training, work, self.rule, settings.optimizer, drift
        )
        steps, partial = 1 if self.rule.full_batch else done, partial or done < len(work.rows)
        delta: Vector = w - x
        control, kept = self.rule.finish(delta, task.lr * steps, task.shared, own)
        if settings.sparsity:
            delta, kept["held_back"] = hold_back(delta + own.get("held_back", 0), settings.sparsity)
        # One round that diverged must not spoil all later ones.
        if kept and all(np.isfinite(each).all() for each in kept.values()):
            self.state.save(task.round, kept)

        update = Update(delta, self.rows, steps, before.loss / min(self.rows, LOSS_ROWS), control)
        remarks = self.rule.remarks(kernel.layout.part(w), kernel.layout.part(x))
        return Reply(update, tally(card, w, self.test), partial, remarks)

    def evaluate(self, model: Vector) -> Evaluation:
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
        """Depends on nothing that ran before, so neither threads nor a resume can change it."""
        return np.random.default_rng(
            [self.plan.settings.seed, zlib.crc32(self.name.encode()), round_, purpose]
        )

    def _work(self, task: Task, rng: np.random.Generator) -> tuple[Work, bool]:
        """The round's batches, and whether they fall short of a full round's."""
        settings, batch = self.plan.settings, self.plan.settings.batch
        steps = math.ceil(self.rows / batch)
        rows = np.zeros((settings.epochs, steps * batch), np.intp)
        for epoch in rows:
            epoch[: self.rows] = rng.permutation(self.rows)
        real = (np.arange(steps * batch) < self.rows).reshape(steps, batch)
        shares = real / (self.rows if self.rule.full_batch else real.sum(axis=1, keepdims=True))
        weights = self.class_weights[self.training.labels[rows]]
        weights *= shares.ravel()
        full = settings.epochs * steps
        done = full if self.rule.full_batch else max(1, int(task.share * full))
        work = Work(
            rows.reshape(-1, batch)[:done],
            weights.reshape(-1, batch)[:done],
            self.shift,
            task.lr,
            int(rng.integers(2**31)),
            math.inf if task.seconds is None or self.rule.full_batch else time.monotonic() + task.seconds,
        )
        return work, task.share < 1 and not self.rule.full_batch
