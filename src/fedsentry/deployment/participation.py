"""A site's part in one job: its answers to the coordinator's questions."""

import logging
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path

from fedsentry.algorithms.parts import Vector
from fedsentry.deployment import messages
from fedsentry.deployment.agreement import differences
from fedsentry.deployment.files import JobRecord, Record
from fedsentry.deployment.messages import Done, Job, Prepare, Registration, Result
from fedsentry.deployment.own_data import Holdings, conformed
from fedsentry.deployment.policy import RefusedError, SiteSettings, accepted
from fedsentry.errors import listing
from fedsentry.features.summary import Summary
from fedsentry.privacy.accounting import Terms
from fedsentry.privacy.ledger import Ledger, OverBudgetError
from fedsentry.runs.model_file import NAME, Card, save_model
from fedsentry.runs.site_state import SiteState
from fedsentry.settings import Settings
from fedsentry.simulation.faults import spoilt
from fedsentry.traffic.labels import benign_among
from fedsentry.traffic.names import key_of
from fedsentry.training.kernel import kernel_for
from fedsentry.training.metrics import Scores, full_scores
from fedsentry.training.private_site import PrivateSite
from fedsentry.training.protocol import Plan, Task
from fedsentry.training.site import Site, evaluations

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Premises:
    """What a site brings to every job."""

    name: str
    own: SiteSettings
    folder: Path
    holdings: Callable[[Settings], Holdings]
    fault: str | None = None  # in a rehearsal


class AcceptedJob(JobRecord):
    def goes_on_as(self, job: Job) -> bool:
        """A resumed job may be more or less patient, and no more: the record must stay true."""
        began, now = (
            Settings.checked(each).model_dump(exclude={"deadline", "quorum"})
            for each in (self.settings, job.settings)
        )
        return (self.id, began) == (job.id, now)


class OwnScores(Record):
    validation: Scores | None
    test: Scores | None


def site_for(premises: Premises, job: Job, settings: Settings) -> Site:
    """Every site in a process of its own is built here. No row is read for a job that is not admitted."""
    ledger = Ledger(premises.folder / "privacy", premises.own.max_epsilon, premises.own.max_delta)
    try:
        account = ledger.admit(job.id, Terms.of(settings) if settings.epsilon else None)
    except OverBudgetError as error:
        raise RefusedError(str(error)) from None
    state = SiteState(premises.folder / "runs" / job.run / "state")
    site = Site(premises.name, *premises.holdings(settings), state)
    return spoilt(PrivateSite(site, settings, account) if account else site, premises.fault)


class Participation:
    def __init__(self, premises: Premises, job: Job) -> None:
        self.job, self.own, self.settings = job, premises.own, accepted(job, premises.own)
        self.folder = premises.folder / "runs" / job.run
        record = self.folder / "job.json"
        if record.exists() and not AcceptedJob.load(record).goes_on_as(job):
            raise RefusedError(
                f"This site holds another run called {job.run}. Submit the job under a new name."
            )
        self.site = site_for(premises, job, self.settings)
        AcceptedJob(id=job.id, settings=job.settings).save(record)
        rows = self.site.rows if self.settings.epsilon else sum(map(len, self.site.holdings))
        self.registration = Registration(self._summary(), rows, self.site.rows, self.own.shares_scores)

    def answer(self, question: object) -> object:
        match question:
            case Job():
                return self.registration
            case Prepare():
                self._prepare(question)
            case Task():
                return self.site.train(question) or Done()
            case messages.Evaluate(model):
                return self.site.evaluate(model)
            case messages.Calibrate(model):
                return self.site.review(model)
            case messages.Explain(model, baseline):
                effects = self.site.explain(model, baseline)
                return Done() if effects is None else messages.Effects(effects)
            case Result():
                self._keep(question)
        return Done()

    def _summary(self) -> Summary:
        summary = self.site.summarise(self.settings.encoding)
        summary = _as_released(summary) if self.settings.epsilon else summary
        # Under privacy nothing but the noisy summary may decide what is told.
        held = summary.classes if self.settings.epsilon else self.site.holdings[0].classes.counts()
        # A label on a single row is more likely a slipped cell, with anything in it, than a class.
        named = [name for name, rows in held.items() if rows >= self.own.least_class_rows]
        if stray := [name for name in held if name not in named]:
            log.warning(
                "Too few rows have the labels %s, so the coordinator is not told them.", listing(stray)
            )
        dropped, kept = set(map(key_of, self.settings.drop)), set(map(key_of, self.own.keep))
        return replace(
            summary,
            classes={name: summary.classes.get(name, 0) for name in named},
            benign=tuple(name for name in summary.benign if name in named),
            columns={
                name: replace(column, words={}) if column.looks_like and name not in kept else column
                for name, column in summary.columns.items()
                if name not in dropped
            },
        )

    def _prepare(self, asked: Prepare) -> None:
        card, settings = asked.card, self.settings
        if (card.model, card.hidden, card.window) != (settings.model, settings.hidden, settings.window):
            raise RefusedError("The plan's model is not the job's.")
        if found := differences(self.registration.summary, self.site.holdings[0].cells.columns, card):
            raise RefusedError(" ".join(["This site's data does not fit the run.", *found]))
        if asked.unshared:
            log.warning("Not every site has the columns %s, so none uses them.", listing(asked.unshared, 50))
        train, validation, test = (conformed(each, card) for each in self.site.holdings)
        self.site.holdings = train, validation, test
        self.site.prepare(
            Plan(settings.model_copy(update={"epochs": asked.epochs}), card, asked.class_shares)
        )

    def _keep(self, result: Result) -> None:
        card, agreed = result.card, self.site.plan.card
        if (card.model, card.shape, card.classes) != (agreed.model, agreed.shape, agreed.classes):
            raise RefusedError("The finished model is not the one that was agreed on.")
        save_model(self.folder / NAME, card, kernel_for(card.model, card.shape).layout.part(result.model))
        try:
            self._score(card, result.model)
        except Exception:
            # Whether the site's own rows can be scored is none of the coordinator's business.
            log.exception(
                "The model is in %s, but this site's rows could not be scored with it.", self.folder
            )

    def _score(self, card: Card, model: Vector) -> None:
        (found,) = evaluations([self.site], model)
        scores = OwnScores(validation=full_scores(found.validation, card), test=full_scores(found.test, card))
        scores.save(self.folder / "scores.json")
        own = (
            f" On its own test rows, weighted F1 is {scores.test['weighted_f1']:.3f}." if scores.test else ""
        )
        log.info("The model and this site's scores are in %s.%s", self.folder, own)


def _as_released(summary: Summary) -> Summary:
    """A private summary with what the whole labels would tell, told from the released names instead."""
    benign = summary.benign or tuple(sorted(benign_among(list(summary.classes), ())))
    return replace(summary, benign=benign)
