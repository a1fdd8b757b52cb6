"""Deal a table's rows to the server's test set and to each site's train, validation and test sets.

Rows that belong together form a unit, and a unit is never parted. Within each class the units stand
in a line, shuffled or by time, and every split cuts that line. So each row lands in exactly one place.
"""

import zlib
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import polars as pl
from numpy.typing import NDArray

from fedsentry.errors import FedsentryError, listing
from fedsentry.settings import Settings
from fedsentry.simulation.connections import far_from_share, sound_connections, within_files
from fedsentry.traffic.cells import Rows
from fedsentry.traffic.labels import Labels
from fedsentry.traffic.table import Table

WINDOWS_A_BLOCK = 4
# 2^64 over the golden ratio. Steps of this size fill the range of a hash most evenly.
_GOLDEN_STEP = np.uint64(0x9E3779B97F4A7C15)


@dataclass(frozen=True)
class Partition:
    test: Rows
    sites: dict[str, tuple[Rows, Rows, Rows]]  # train, validation, test
    # For each row, the one before it in its sequence if they share a place, else itself.
    previous: Rows | None
    notes: tuple[str, ...] = ()  # how the rows were dealt, where that is not as the user would expect

    @property
    def training(self) -> Rows:
        return np.sort(np.concatenate([train for train, _, _ in self.sites.values()]))


def deal(table: Table, classes: Labels, settings: Settings, one_site: str = "") -> Partition:
    """Give each of the table's rows its place. With `one_site`, all the files make one site of that name."""
    rng = np.random.default_rng([settings.seed, 1])
    files = table.source
    if one_site:
        table = replace(table, sources=(one_site,), source=np.zeros_like(files))
    owners = _owners(table, settings)
    sequence = _sequence(table, owners) if settings.window > 1 else None
    ordered = table.order.times is not None or sequence is not None
    blocks = _blocks(len(table.cells), sequence, settings.window)
    turns = _turns(table, ordered, owners, settings.seed)
    rows = np.flatnonzero(~table.is_test)
    test = np.flatnonzero(table.is_test)

    def held_out(unit: Rows, share: float) -> NDArray[np.bool_]:
        lines = classes.index[unit].astype(np.intp)
        if owners and ordered:
            # With times, each site gives up its own latest traffic, or a late site would lose all of it.
            lines += owners.index * len(classes.names)
        return _cut(lines[rows], turns[unit[rows]], [1 - share, share]).astype(np.bool_)

    def ill_served(connections: Rows) -> NDArray[np.bool_]:
        unit = blocks[connections]
        # A real site keeps no rows for the server, but holds some out of its own training.
        share = settings.test_share or 1 - settings.site_shares[0]
        held = held_out(unit, share)
        ill = np.zeros(len(unit), np.bool_)
        for groups in (each.index[rows] for each in (classes, owners) if each):
            ill[rows] |= far_from_share(groups, held, share)[groups]
        if not owners and np.count_nonzero(np.bincount(unit[rows[~held]])) < settings.sites:
            ill[rows] = True
        return ill

    connections = table.order.connections
    notes = []
    # Slices that were cut from a capture are known to be of one connection. Any other is a guess.
    if connections is not None and not table.active_timeout and not settings.as_written:
        guessed = within_files(connections, classes.index, files)
        connections = sound_connections(guessed, classes.index, ill_served)
        notes = _cut_connections(table, classes, guessed, connections)
    unit = blocks if connections is None else blocks[connections]
    turn = turns[unit]
    label = classes.index[unit].astype(np.intp)

    if not len(test):
        held = held_out(unit, settings.test_share)
        test = rows[held]
        rows = rows[~held]
    if settings.site_rows:
        wanted = settings.site_rows * (len(owners.names) if owners else settings.sites)
        rows = rows[_cut(label[rows], turn[rows], [wanted, max(0, len(rows) - wanted)]) == 0]

    if owners:
        names, site = owners.names, owners.index[rows].astype(np.intp)
    else:
        names = tuple(f"site-{n + 1:0{len(str(settings.sites))}}" for n in range(settings.sites))
        site = _draw_sites(label[rows], turn[rows], settings, rng)
    if settings.epsilon:
        groups = site * len(classes.names) + classes.index[rows]
        part = private_parts(table.cells.hashes(table.cells.columns)[rows], groups, settings.site_shares)
    else:
        part = _cut(site * len(classes.names) + label[rows], turn[rows], settings.site_shares)
    place = 3 * site + part
    parts = np.split(
        rows[place.argsort(kind="stable")], np.bincount(place, minlength=3 * len(names)).cumsum()
    )
    sites = {
        name: (parts[3 * n], parts[3 * n + 1], parts[3 * n + 2])
        for n, name in enumerate(names)
        if len(parts[3 * n])
    }
    if "" in sites:
        raise FedsentryError(
            f"Some rows have no value in the column {settings.site_column}. Give every row its site."
        )
    if settings.algorithm == "pooled":
        train, validation, own_test = (
            np.sort(np.concatenate(part)) for part in zip(*sites.values(), strict=True)
        )
        sites = {"pooled": (train, validation, own_test)}
    places = [test, *(part for site_parts in sites.values() for part in site_parts)]
    return Partition(test, sites, None if sequence is None else _previous(sequence, places), tuple(notes))


def private_parts(hashes: NDArray[np.uint64], groups: Rows, shares: Sequence[float]) -> Rows:
    """Each row's part, from its hash. In a line, one more row would push others across the cuts.

    Equal rows of one group take turns, so that they too fall by the shares. Which of them is the first
    makes no difference, so one more still moves no other.
    """
    earlier_equals = pl.int_range(pl.len(), dtype=pl.UInt64).over("hash", "group")
    turns = pl.DataFrame({"hash": hashes, "group": groups}).select(earlier_equals).to_series().to_numpy()
    return _part_at(((hashes + turns * _GOLDEN_STEP) >> 11) / 2.0**53, np.array(shares))


def dirichlet(alpha: float, sites: int, rng: np.random.Generator) -> NDArray[np.float64]:
    """Shares that add up to 1 at any α. Drawn as logs, since a gamma variate with a tiny α is 0."""
    logs = np.log(rng.gamma(alpha + 1, size=sites)) - rng.exponential(size=sites) / max(alpha, 1e-300)
    shares: NDArray[np.float64] = np.exp(logs - logs.max())
    return shares / float(shares.sum())


def _owners(table: Table, settings: Settings) -> Labels | None:
    """Each row's site, where the data says so."""
    return Labels(table.sources, table.source) if settings.split == "file" else table.sites


def _sequence(table: Table, owners: Labels | None) -> tuple[Rows, NDArray[np.bool_]]:
    """The rows, sequence after sequence, and which of them start one.

    A sequence is a host's rows, else a file's.
    """
    given = table.order.hosts, owners.index if owners else None, table.is_test, table.source
    keys = [key for key in given if key is not None]
    order = np.lexsort(keys)
    return order, np.r_[True, np.any([key[order][1:] != key[order][:-1] for key in keys], axis=0)]


def _blocks(count: int, sequence: tuple[Rows, NDArray[np.bool_]] | None, window: int) -> Rows:
    """For each row, the first row of its block of a sequence, or else itself."""
    first = np.arange(count)
    if sequence is not None:
        order, starts = sequence
        along = first - np.flatnonzero(starts)[starts.cumsum() - 1]
        first[order] = order[first - along % (WINDOWS_A_BLOCK * window)]
    return first


def _cut_connections(table: Table, classes: Labels, guessed: Rows, sound: Rows) -> list[str]:
    was_cut = np.isin(guessed, guessed[sound != guessed])
    if not was_cut.any():
        return []
    names = [classes.names[n] for n in np.unique(classes.index[was_cut])]
    return [
        f"{was_cut.sum():,} rows of {listing(names, 5)} share so few values of "
        f"{listing(table.titles[key] for key in table.order.connection_columns)} that keeping each "
        "connection whole would wreck the split. They were dealt as single rows. If those are true "
        "connections, parts of one are on both sides, and the scores flatter."
    ]


def _turns(table: Table, ordered: bool, owners: Labels | None, seed: int) -> Rows:
    """Each row's place in the line."""
    if table.order.times is not None:
        return table.order.times.argsort(kind="stable").argsort()
    if ordered:
        return np.arange(len(table.cells))
    if not owners:
        return np.random.default_rng([seed, 0]).permutation(len(table.cells))
    # Each site shuffles its own rows, so a real site splits its data as its simulation did.
    draws, counts = np.empty(len(table.cells)), owners.counts()
    draws[owners.index.argsort(kind="stable")] = np.concatenate(
        [np.random.default_rng([seed, zlib.crc32(name.encode())]).random(counts[name]) for name in counts]
    )
    turns = np.empty(len(draws), np.intp)
    turns[draws.argsort()] = np.arange(len(draws))
    return turns


def _along(lines: Rows, turn: Rows) -> tuple[NDArray[np.float64], NDArray[np.bool_]]:
    """How far along its line the middle of each row's unit is, from 0 to 1, and whether that unit is
    the first.
    """
    keys = lines * (turn.max() + 1) + turn
    order = keys.argsort()
    unit_start, unit_size = _runs(keys[order])
    line_start, line_size = _runs(lines[order])
    middle, first = np.empty(len(keys)), np.empty(len(keys), np.bool_)
    middle[order] = (unit_start - line_start + unit_size / 2) / line_size
    first[order] = unit_start == line_start
    return middle, first


def _runs(values: Rows) -> tuple[Rows, Rows]:
    """For each of the sorted values, where its run of equals starts and how long it is."""
    starts = np.flatnonzero(np.r_[True, values[1:] != values[:-1]])
    sizes = np.diff(starts, append=len(values))
    return starts.repeat(sizes), sizes.repeat(sizes)


def _cut(lines: Rows, turn: Rows, shares: Sequence[float]) -> Rows:
    """Each row's part. The first part gets every line's first unit, so that no class goes untrained."""
    if not any(shares[1:]):
        return np.zeros(len(lines), np.intp)
    middle, first = _along(lines, turn)
    return np.where(first, 0, _part_at(middle, np.array(shares)))


def _part_at(middle: NDArray[np.float64], shares: NDArray[np.float64]) -> Rows:
    parts: Rows = (shares.cumsum()[:-1] / float(shares.sum())).searchsorted(middle, "right")
    return parts


def _draw_sites(label: Rows, turn: Rows, settings: Settings, rng: np.random.Generator) -> Rows:
    count, units = settings.sites, int(np.count_nonzero(np.bincount(turn)))
    if units < count:
        what = "rows" if units == len(turn) else "connections or blocks of rows"
        raise FedsentryError(
            f"There are {count} sites, but only {units} {what} to deal to them. Use fewer --sites."
        )
    middle, site = _along(label, turn)[0], np.empty(len(label), np.intp)
    alpha = settings.split.partition(":")[2]
    for each in np.flatnonzero(np.bincount(label)):
        shares = dirichlet(float(alpha), count, rng) if alpha else np.ones(count)
        site[label == each] = rng.permutation(count)[_part_at(middle[label == each], shares)]
    # A site that drew nothing takes a unit that another can spare. Drawing again might never end.
    empty = np.flatnonzero(np.bincount(site, minlength=count) == 0)
    if len(empty):
        turns, row_of, unit_of = np.unique(turn, return_index=True, return_inverse=True)
        owner = site[row_of]
        spare = np.setdiff1d(np.arange(len(turns)), np.unique(owner, return_index=True)[1])
        owner[rng.choice(spare, len(empty), replace=False)] = empty
        site = owner[unit_of]
    return site


def _previous(sequence: tuple[Rows, NDArray[np.bool_]], places: list[Rows]) -> Rows:
    order, starts = sequence
    place = np.full(len(order), -1)
    for n, rows in enumerate(places):
        place[rows] = n
    previous = np.empty(len(order), np.intp)
    goes_on = ~starts & (place[order] == np.roll(place[order], 1))
    previous[order] = np.where(goes_on, np.roll(order, 1), order)
    return previous
