"""A table, dealt out to sites that have agreed on a plan."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, Self

from fedsentry.engines.threads import ThreadedSites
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
        return {
            "rows": len(table.cells),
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
                *split_warnings(self.classes, self.partition),
                *forgetting(self.plan),
            ],
        }

    def site_facts(self) -> dict[str, dict[str, Any]]:
        return {
            site.name: _counts(site) | {"fault": site.fault if isinstance(site, FaultySite) else None}
            for site in self.sites
        }


def _counts(site: Site) -> dict[str, Any]:
    if isinstance(site, PrivateSite):
        return {"rows": site.rows, "train_rows": site.rows, "classes": site.summary.classes}
    parts = dict(zip(("train_rows", "validation_rows", "test_rows"), map(len, site.holdings), strict=True))
    return {"rows": sum(parts.values()), **parts, "classes": site.holdings[0].labels.counts()}
