import json
import tracemalloc
from contextlib import suppress

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays

from fedsentry.algorithms.parts import Update
from fedsentry.algorithms.sparse import hold_back, packed_bytes
from fedsentry.deployment import messages
from fedsentry.engines.codec import MalformedError, decode, encode
from fedsentry.features.summary import Column, Summary
from fedsentry.training.metrics import Tally
from fedsentry.training.protocol import Reply, Task

DELTA = np.array([0, 0, 1.5, np.nan, 0, -2] * 3, np.float32)
REPLY = Reply(Update(DELTA, 7, 2, 0.1), Tally(np.eye(3, dtype=np.int64), 0.25), True, {"share": 1 / 3})


def parted(data):
    end = 4 + int.from_bytes(data[:4])
    return json.loads(data[4:end]), data[end:]


def joined(tree, blobs):
    text = json.dumps(tree).encode()
    return len(text).to_bytes(4) + text + blobs


def with_update(**changes):
    tree, blobs = parted(encode(REPLY))
    tree["update"] |= changes
    return joined(tree, blobs)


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
        {"delta": ["<f4", [18, 1, 1, 1, 5], [0, 3], [3, 39]]},
        {"delta": ["<f4", [17], [0, 3], [3, 39]]},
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


@given(
    arrays.arrays(st.sampled_from(["<f4", "<f8", "<i4", "<i8"]), arrays.array_shapes(min_dims=0, min_side=0))
)
def test_any_array_arrives_as_it_was_sent(array):
    found = decode(messages.Effects, encode(messages.Effects(array))).columns
    np.testing.assert_array_equal(found, array, strict=True)
    assert found.flags.writeable


JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=3) | st.just("<f4"),
    lambda inner: st.lists(inner, max_size=4) | st.dictionaries(st.text(max_size=3), inner, max_size=2),
)


def places_in(tree):
    if isinstance(tree, list | dict):
        for key in tree if isinstance(tree, dict) else range(len(tree)):
            yield tree, key
            yield from places_in(tree[key])


@pytest.mark.parametrize("message", [REPLY, Task(1, DELTA, {"c": DELTA}, 0.1)], ids=messages.kind_of)
@given(st.data())
def test_any_value_in_any_place_gives_a_message_or_is_malformed(message, data):
    tree, blobs = parted(encode(message))
    places = list(places_in(tree))
    parent, key = places[data.draw(st.integers(0, len(places) - 1))]
    parent[key] = data.draw(JSON)
    envelope = messages.Envelope(messages.FORMAT, messages.kind_of(message), 1, joined(tree, blobs))
    with suppress(MalformedError):
        found = messages.opened(envelope, messages.QUESTIONS | messages.ANSWERS)
        assert encode(decode(type(message), encode(found))) == encode(found)


ZEROS = ["<f8", [80_000], [0, 10_000], [10_000, 10_000]]


@pytest.mark.parametrize(
    "changes",
    [
        {"model": ["<f4", [10_000, 6000], [0, 0], [0, 4]]},
        {"model": ["<f4", [10_000, 6000], [0, 4], [4, 4]]},
        {"shared": [[str(n), ZEROS] for n in range(300)]},
    ],
    ids=["few values", "a short mask", "one mask many times"],
)
def test_a_small_message_cannot_claim_much_memory(changes):
    data = joined({"round": 1, "model": ZEROS, "shared": [], "lr": 0.1} | changes, bytes(10_000))
    tracemalloc.start()
    try:
        with pytest.raises(MalformedError):
            decode(Task, data)
        assert tracemalloc.get_traced_memory()[1] < 2_000_000
    finally:
        tracemalloc.stop()


def test_a_deeply_nested_message_is_malformed():
    with pytest.raises(MalformedError):
        decode(messages.Job, (100_000).to_bytes(4) + b"[" * 100_000)


def test_a_huge_tree_is_refused_unread():
    data = encode(messages.Job("1", "run", {"drop": [[]] * 400_000}))
    assert len(decode(messages.Job, data).settings["drop"]) == 400_000
    with pytest.raises(MalformedError, match="larger than 1 MB"):
        decode(messages.Job, data, most=4 << 20)
