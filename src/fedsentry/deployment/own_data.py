"""A site's own rows, dealt as a simulation would deal them and named as the federation names them."""

import logging
from collections.abc import Collection
from dataclasses import replace

import numpy as np

from fedsentry.deployment.policy import RefusedError, SiteSettings
from fedsentry.errors import FedsentryError, listing
from fedsentry.flows import Tally
from fedsentry.runs.model_file import Card
from fedsentry.settings import Settings
from fedsentry.simulation.inputs import table_for
from fedsentry.simulation.splits import deal, private_parts
from fedsentry.traffic.labels import Labels, classes_for
from fedsentry.traffic.names import key_of
from fedsentry.traffic.row_by_row import read_row_by_row
from fedsentry.traffic.sources import sources_of
from fedsentry.training.holding import Holding

log = logging.getLogger(__name__)
Holdings = tuple[Holding, Holding, Holding]  # train, validation, test


def read_holdings(name: str, own: SiteSettings, job: Settings) -> Holdings:
    """Read the site's data for a job, and log what was left out of it."""
    settings = own.for_reading(job)
    if settings.epsilon:
        return _private_holdings(settings, job)
    table = table_for(settings, None, None)
    if table.by_name and not own.label_by_name:
        raise _unasked_names(table.labels)
    _check_kept(job, table.left_out)
    classes = classes_for(table.labels, settings.task, settings.benign)
    partition = deal(table, classes, settings, one_site=name)
    for note in (*table.notes, *partition.notes):
        log.warning("%s", note)
    train, validation, test = (
        Holding(table.cells, classes, rows, partition.previous, table.active_timeout)
        for rows in partition.sites[name]
    )
    return train, validation, replace(test, rows=np.union1d(test.rows, partition.test))


def _private_holdings(settings: Settings, job: Settings) -> Holdings:
    """No row can make this fail, or change what becomes of another."""
    tally = Tally()
    table = read_row_by_row(sources_of(settings.data, tally), settings, tally)
    if table.by_name and not settings.label_by_name:
        raise _unasked_names(table.classes)
    _check_kept(job, table.left_out)
    for note in tally.notes():
        log.warning("%s", note)
    if table.rows_without_class:
        log.warning(
            "%s rows have no label that the job can use, and were left out.", table.rows_without_class
        )
    groups = 2 * table.classes.index.astype(np.intp) + table.is_test
    parts = private_parts(table.cells.hashes(table.cells.columns), groups, settings.site_shares)
    parts[table.is_test] = 2
    train, validation, test = (
        Holding(table.cells, table.classes, np.flatnonzero(parts == part), None, table.active_timeout)
        for part in range(3)
    )
    return train, validation, test


def _unasked_names(labels: Labels) -> FedsentryError:
    return FedsentryError(
        f"The labels would be the names of files or folders ({listing(labels.names, 5)}), "
        "and every member would learn them. Allow that with --label-by-name, or give --label or --rules."
    )


def _check_kept(job: Settings, left_out: Collection[str]) -> None:
    withheld = [column for column in job.keep if key_of(column) in left_out]
    if withheld:
        raise RefusedError(
            f"The job keeps {listing(withheld)}, which this site has not released with --keep."
        )


def conformed(holding: Holding, card: Card) -> Holding:
    """With the card's classes, and without the rows of any other."""
    place = {name.casefold(): n for n, name in enumerate(card.classes)}
    index = np.array([place.get(name.casefold(), -1) for name in holding.classes.names], np.int32)
    index, previous = index[holding.classes.index], holding.previous
    if previous is not None:
        previous = np.where(index[previous] < 0, np.arange(len(previous)), previous)
    return replace(
        holding,
        classes=Labels(card.classes, index, card.benign),
        rows=holding.rows[index[holding.rows] >= 0],
        previous=previous,
    )
