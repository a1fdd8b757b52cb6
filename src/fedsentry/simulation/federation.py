"""A table, dealt out to sites that have agreed on a plan."""

from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import numpy as np
import polars as pl

from fedsentry.engines.threads import ThreadedSites
from fedsentry.errors import FedsentryError, listing
from fedsentry.features.fitting import TOO_RARE
from fedsentry.features.leaks import looks_in, second_labels_in
from fedsentry.features.summary import Column, Summary
from fedsentry.runs.config import FORMAT
from fedsentry.runs.site_state import SiteState
from fedsentry.settings import Settings
from fedsentry.simulation.audit import split_warnings, telltale_columns
from fedsentry.simulation.faults import FaultySite, faults_by_site, spoilt
from fedsentry.simulation.splits import Partition, deal
from fedsentry.traffic.cells import Rows
from fedsentry.traffic.labels import Labels
from fedsentry.traffic.table import Table
from fedsentry.training.continuing import forgetting
from fedsentry.training.examples import Examples
from fedsentry.training.holding import Holding
from fedsentry.training.planning import make_plan
from fedsentry.training.private_site import PrivateSite
from fedsentry.training.protocol import Plan
from fedsentry.training.site import Site


@dataclass(frozen=True)
class Federation:
    table: Table
    classes: Labels
    partition: Partition
    sites: list[Site]
    test: Holding
    plan: Plan
    left_out: dict[str, str]

    @classmethod
    def of(cls, table: Table, classes: Labels, settings: Settings, folder: Path) -> Self:
        """Nothing is written yet; `folder` is where the sites will keep their state."""
        partition = deal(table, classes, settings)

        def holding(rows: Rows) -> Holding:
            return Holding(table.cells, classes, rows, partition.previous, table.active_timeout)

        sites: list[Site] = []
        faults = faults_by_site(settings, len(partition.sites))
        for n, (name, (train, validation, test)) in enumerate(partition.sites.items()):
            site = Site(
                name,
                holding(train),
                holding(validation),
                holding(test),
                SiteState(folder / "sites" / str(n + 1)),
            )
            sites.append(spoilt(PrivateSite(site, settings, None) if settings.epsilon else site, faults[n]))
        summaries = ThreadedSites(sites, settings.threads).summarise(settings.encoding)
        if not settings.epsilon and settings.encoding != "raw":
            summaries = _judged_as_one(summaries, table, classes)
        plan, left_out = make_plan(summaries, settings, classes)
        return cls(table, classes, partition, sites, holding(partition.test), plan, table.left_out | left_out)

    @cached_property
    def test_examples(self) -> Examples:
        return self.test.examples(self.plan.card)

    def description(self) -> dict[str, Any]:
        """What was read, used and left out, and what to be wary of."""
        table, used = self.table, self.plan.card.encoder.columns
        telltales = {}
        if self.plan.settings.encoding != "raw":
            telltales = telltale_columns(table.cells, self.classes, self.partition.training, used)
        warnings = [
            f"The column {table.titles[column]} alone predicts the label for {accuracy:.1%} of rows. "
            "If it is a leak, --drop it."
            for column, accuracy in telltales.items()
        ]
        test_share = None if table.is_test.any() else self.plan.settings.test_share
        return {
            "rows": len(table.cells),
            "unlabelled": table.unlabelled,
            "sources": list(table.sources),
            "label": table.label_origin,
            "classes": self.classes.counts(),
            "benign": list(self.classes.benign),
            "test_rows": len(self.partition.test),
            "split_by": "row, at random"
            if table.order.times is None and self.partition.previous is None
            else "time",
            "used": {
                table.titles[feature.column]: feature.kind for feature in self.plan.card.encoder.features
            },
            "left_out": {table.titles[column]: reason for column, reason in sorted(self.left_out.items())},
            "telltales": {table.titles[column]: accuracy for column, accuracy in telltales.items()},
            "warnings": [
                *table.notes,
                *warnings,
                *self._finer_labels(),
                *self._too_thinly_spread(),
                *split_warnings(self.classes, self.partition, test_share),
                *forgetting(self.plan),
            ],
        }

    def _finer_labels(self) -> list[str]:
        if self.plan.settings.label or self.plan.settings.task != "attack":
            return []
        return [
            f"The column {self.table.titles[key]} is a second label, with more classes. "
            f"To learn those, pass --label {self.table.titles[key]!r}."
            for key, words in self.table.cells.words.items()
            if self.left_out.get(key, "").startswith("a second label")
            and words.drop_nulls().n_unique() > len(self.classes.names)
        ]

    def _too_thinly_spread(self) -> list[str]:
        thin = [self.table.titles[key] for key, reason in self.left_out.items() if reason == TOO_RARE]
        if not thin or len(self.sites) == 1:
            return []
        return [f"The columns {listing(thin)} are left out: {TOO_RARE}. Fewer --sites may bring them back."]

    def check_is_as_begun(self, facts: dict[str, Any], folder: Path) -> None:
        """Refuse to resume the run of `facts` on other rows or other classes."""
        # Releases before format 3 gave some flows another conn_state, so their checksums of flows are void.
        has_old_flows = facts["format"] < 3 and self.table.active_timeout is not None
        has_same_rows = has_old_flows and facts["data"]["classes"] == self.classes.counts()
        if facts["fingerprint"] != self.table.fingerprint() and not has_same_rows:
            refusal = (
                f"The data is not what the run in {folder} began with. Restore it, or choose another --out."
            )
            if facts["format"] < FORMAT:
                refusal += (
                    " An earlier release began this run, and that one passed over some files in folders. If "
                    "the files are unchanged, name only those that it read, or go on with --from."
                )
            raise FedsentryError(refusal)
        began = facts["data"]["classes"]
        if began != self.classes.counts():
            raise FedsentryError(
                f"The run in {folder} began with the classes {began}, but other labels now count as benign. "
                "List its benign labels as `benign` in its config.toml, or choose another --out."
            )

    def site_facts(self) -> dict[str, dict[str, Any]]:
        return {
            site.name: _counts(site) | {"fault": site.fault if isinstance(site, FaultySite) else None}
            for site in self.sites
        }


def _judged_as_one(summaries: dict[str, Summary], table: Table, classes: Labels) -> dict[str, Summary]:
    """With each column judged on the whole table, as one real site that held it would judge it.

    A simulated site may be too small to tell a leak, and what is left out must not depend on the deal.
    """
    benign = np.isin(classes.names, classes.benign)[classes.index]
    looks = looks_in(table.cells)
    second_labels = second_labels_in(table.cells, benign, classes.index)
    varying = {name for each in summaries.values() for name, column in each.columns.items() if column.varies}
    varying |= {name for name in table.cells.columns if name not in varying and _varies(table, name)}

    def judged(name: str, column: Column) -> Column:
        return replace(
            column, looks_like=looks[name], restates_label=second_labels[name], varies=name in varying
        )

    return {
        site: replace(summary, columns={name: judged(name, each) for name, each in summary.columns.items()})
        for site, summary in summaries.items()
    }


def _varies(table: Table, name: str) -> bool:
    """Among the rows that did not come as test data."""
    numbers = pl.Series(table.cells.numbers[:, table.cells.columns.index(name)])
    return any(each.filter(~table.is_test).n_unique() > 1 for each in (numbers, table.cells.words_of(name)))


def _counts(site: Site) -> dict[str, Any]:
    if isinstance(site, PrivateSite):
        return {"rows": site.rows, "train_rows": site.rows, "classes": site.summary.classes}
    parts = dict(zip(("train_rows", "validation_rows", "test_rows"), map(len, site.holdings), strict=True))
    return {"rows": sum(parts.values()), **parts, "classes": site.holdings[0].labels.counts()}
