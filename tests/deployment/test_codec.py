import json
from contextlib import suppress

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from fedsentry.algorithms.parts import Update
from fedsentry.algorithms.sparse import hold_back, packed_bytes
from fedsentry.deployment import messages
from fedsentry.engines.codec import MalformedError, decode, encode
from fedsentry.features.summary import Column, Summary
from fedsentry.training.metrics import Tally
from fedsentry.training.protocol import Reply

DELTA = np.array([0, 0, 1.5, np.nan, 0, -2] * 3, np.float32)
REPLY = Reply(Update(DELTA, 7, 2, 0.1), Tally(np.eye(3, dtype=np.int64), 0.25), True, {"share": 1 / 3})


def with_update(**changes):
    data = encode(REPLY)
    end = 4 + int.from_bytes(data[:4])
    tree = json.loads(data[4:end])
    tree["update"] |= changes
    text = json.dumps(tree).encode()
    return len(text).to_bytes(4) + text + data[end:]


def test_a_message_arrives_exactly_as_it_was_sent():
    found = decode(Reply, encode(REPLY))
    np.testing.assert_array_equal(found.update.delta, DELTA, strict=True)
    np.testing.assert_array_equal(found.own.confusion, REPLY.own.confusion, strict=True)
    assert (found.update.control, found.partial, found.remarks) == (None, True, {"share": 1 / 3})
    summary = Summary({"Störung": 3}, {"x": Column({-5: 20}, (20, 0.1, 0.2), restates_label=False)}, ("a",))
    assert decode(Summary, encode(summary)) == summary


def test_a_sparse_update_is_as_small_as_the_run_reports():
    sent, _ = hold_back(np.random.default_rng(0).normal(size=10_000).astype(np.float32), 0.9)
    assert 0 < len(encode(sent)) - packed_bytes(sent) < 100


@pytest.mark.parametrize(
    "changes",
    [
        {"rows": "7"},
        {"rows": True},
        {"rows": 10**30},
        {"rows": None},
        {"__class__": "os.system"},
        {"delta": ["O", [1], [0, 0], [0, 8]]},
        {"delta": ["<f4", [10**6, 10**6], [0, 0], [0, 4]]},
        {"delta": ["<f4", [-1], [0, 0], [0, 4]]},
        {"delta": ["<f4", [18], [0, 0], [0, 4]]},
        {"delta": ["<f4", [1], [0, 0], [0, 10**6]]},
    ],
)
def test_what_is_not_of_the_expected_type_is_malformed(changes):
    assert decode(Reply, with_update()).update.rows == 7
    with pytest.raises(MalformedError):
        decode(Reply, with_update(**changes))


@given(st.lists(st.tuples(st.integers(0, len(encode(REPLY)) - 1), st.integers(0, 255)), max_size=3))
def test_damaged_bytes_give_a_message_or_are_malformed(damage):
    data = bytearray(encode(REPLY))
    for place, byte in damage:
        data[place] = byte
    with suppress(MalformedError):
        assert type(decode(Reply, bytes(data)).update.rows) is int


def test_another_format_is_named():
    envelope = messages.Envelope(messages.FORMAT + 1, "done", 1, encode(messages.Done()))
    with pytest.raises(MalformedError, match="one version of fedsentry"):
        messages.opened(envelope, messages.ANSWERS)
