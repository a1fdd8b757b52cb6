import io
import json

import polars as pl
from hypothesis import given
from hypothesis import strategies as st

from fedsentry.flows import Blocks, Tally
from fedsentry.flows.lines import DEEPEST_JSON, nested_too_deeply, read_lines


@given(st.lists(st.tuples(st.integers(DEEPEST_JSON - 2, DEEPEST_JSON + 2), st.text('[]{}"\\ é')), max_size=5))
def test_depth_is_that_of_the_values_whatever_their_strings_hold(cases):
    lines = []
    for depth, text in cases:
        value = [text * 9]
        for level in range(depth - 1):
            value = {text: value} if level % 2 else [[], value, {}]
        lines.append(json.dumps(value, ensure_ascii=False))
    found = nested_too_deeply(pl.Series(["[" * 99, *lines, None], dtype=pl.String))
    assert found.to_list() == [True, *(depth > DEEPEST_JSON for depth, _ in cases), False]


def test_a_block_of_very_short_lines_comes_in_bounded_chunks():
    source = Blocks(io.BytesIO(b"x\n" * 100_000), "input", Tally(), strict=True)
    assert [lines.height for lines in read_lines(source)] == [65_536, 34_464]
