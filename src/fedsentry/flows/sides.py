"""Notice a tap that shows only one direction of each connection.

Unanswered packets prove nothing, since scans, floods and much of UDP have no answer either. The proof is TCP
that carries on as it only does when it is being answered, while no answer is seen.
"""

import polars as pl

from fedsentry.flows.blocks import Blocks

ONE_WAY = "#one way"
"""A column that each reader adds: whether only one side of a conversation was seen. Null for other flows."""

_RECENT = 500
_FEWEST_SO_FAR = 20
_FEWEST_IN_ALL = 3
_SHARE = 0.75


class Sides:
    """Watches the successive flows of one input, and names it in the tally if they are one-sided."""

    def __init__(self, source: Blocks) -> None:
        self._source = source
        self._recent = pl.Series(ONE_WAY, [], pl.Float64)

    def add(self, flows: pl.DataFrame) -> pl.DataFrame:
        """Take note of `flows`, and return them without `ONE_WAY`."""
        new = flows[ONE_WAY].drop_nulls().cast(pl.Float64)
        if len(new):
            # Only recent flows count, so that a tap that fails after a good week is noticed.
            both = pl.concat([self._recent, new], rechunk=True)
            self._judge(both.rolling_mean(_RECENT, min_samples=_FEWEST_SO_FAR).tail(len(new)))
            self._recent = both.tail(_RECENT)
        return flows.drop(ONE_WAY)

    def finish(self) -> None:
        """Judge an input that was too short to be judged as it went."""
        self._judge(self._recent.rolling_mean(_RECENT, min_samples=_FEWEST_IN_ALL).tail(1))

    def _judge(self, shares: pl.Series) -> None:
        named = self._source.tally.one_sided
        if (shares >= _SHARE).any() and self._source.name not in named:
            named.append(self._source.name)
