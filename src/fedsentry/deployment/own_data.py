"""A site's own rows, dealt as a simulation would deal them and named as the federation names them."""

import logging
from dataclasses import replace

import numpy as np

from fedsentry.deployment.policy import RefusedError, SiteSettings
from fedsentry.errors import FedsentryError, listing
from fedsentry.runs.model_file import Card
from fedsentry.settings import Settings
from fedsentry.simulation.inputs import table_for
from fedsentry.simulation.splits import deal
from fedsentry.traffic.labels import Labels, classes_for
from fedsentry.traffic.names import key_of
from fedsentry.training.holding import Holding

log = logging.getLogger(__name__)
Holdings = tuple[Holding, Holding, Holding]  # train, validation, test


def read_holdings(name: str, own: SiteSettings, job: Settings) -> Holdings:
    """Read the site's data for a job, and log what was left out of it."""
    settings = own.for_reading(job)
    table = table_for(settings, None, None)
    if table.by_name and not own.label_by_name:
        raise FedsentryError(
            f"The labels would be the names of files or folders ({listing(table.labels.names, 5)}), "
            "and every member would learn them. Allow that with --label-by-name, or give --label or --rules."
        )
    if withheld := [column for column in job.keep if key_of(column) in table.left_out]:
        raise RefusedError(
            f"The job keeps {listing(withheld)}, which this site has not released with --keep."
        )
    classes = classes_for(table.labels, settings.task, settings.benign)
    partition = deal(table, classes, settings, one_site=name)
    for note in (*table.notes, *partition.notes):
        log.warning("%s", note)
    train, validation, test = (
        Holding(table.cells, classes, rows, partition.previous, table.active_timeout)
        for rows in partition.sites[name]
    )
    return train, validation, replace(test, rows=np.union1d(test.rows, partition.test))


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
