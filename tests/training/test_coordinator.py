from dataclasses import replace

import numpy as np
import pytest
from samples import flows, read

from fedsentry.engines.threads import ThreadedSites
from fedsentry.simulation.federation import Federation
from fedsentry.training.coordinator import Coordinator
from fedsentry.training.recipes import resolve


def play(folder, tamper, **settings):
    """One round in which `tamper` changes the replies. Returns the model before and after, and the event."""
    table = read(flows())
    federation = Federation.of(
        table, table.labels, resolve({"sites": 3, "hidden": 16, "gate": "none"} | settings), folder
    )

    class Tampered(ThreadedSites):
        def train(self, tasks):
            return tamper(super().train(tasks))

    sites, plan = Tampered(federation.sites, 1), federation.plan
    sites.prepare(plan)
    coordinator = Coordinator(
        plan, sites, {site.name: site.rows for site in federation.sites}, federation.test.examples(plan.card)
    )
    state, event = coordinator.play(coordinator.start(), 1)
    return coordinator.start()["model"], state["model"], event


def changing(change, names=("site-1",)):
    return lambda replies: (
        replies
        | {
            name: replace(replies[name], update=replace(replies[name].update, **change(replies[name].update)))
            for name in names
        }
    )


@pytest.mark.parametrize(
    ("change", "reason"),
    [
        (lambda u: {"delta": u.delta + np.inf}, "non-finite"),
        (lambda u: {"loss": np.nan}, "non-finite"),
        (lambda u: {"delta": u.delta[:-1]}, "misshapen"),
        (lambda u: {"delta": u.delta[:1]}, "misshapen"),
        (lambda u: {"delta": u.delta.astype(complex)}, "misshapen"),
        (lambda u: {"rows": 0}, "no rows"),
    ],
)
def test_a_bad_update_counts_as_if_it_had_never_come(change, reason, tmp_path):
    _, model, event = play(tmp_path, changing(change))
    assert event["sites"]["site-1"]["rejected"] == reason
    without = play(
        tmp_path, lambda replies: {name: each for name, each in replies.items() if name != "site-1"}
    )[1]
    np.testing.assert_array_equal(model, without)


@pytest.mark.parametrize(
    "tamper", [changing(lambda u: {"rows": 10**12}), lambda replies: dict(reversed(replies.items()))]
)
def test_neither_a_huge_row_count_nor_the_order_of_replies_changes_the_model(tamper, tmp_path):
    np.testing.assert_array_equal(play(tmp_path, tamper)[1], play(tmp_path, lambda replies: replies)[1])


@pytest.mark.parametrize(
    "tamper",
    [
        lambda replies: {},
        changing(lambda u: {"rows": 0}, ["site-1", "site-2", "site-3"]),
        changing(lambda u: {"delta": u.delta * 0 + 3e38}),
    ],
)
def test_a_round_with_nothing_usable_leaves_the_model_as_it_was(tamper, tmp_path):
    before, after, event = play(tmp_path, tamper, algorithm="fedyogi")
    np.testing.assert_array_equal(before, after)
    assert event["updates"] == 0


def test_the_reported_loss_does_not_depend_on_the_epochs(tmp_path):
    one, five = (
        play(tmp_path, lambda replies: replies, epochs=epochs)[2]["sites"]["site-1"] for epochs in (1, 5)
    )
    assert five["steps"] == 5 * one["steps"]
    assert five["loss"] == pytest.approx(one["loss"], rel=0.05)


@pytest.mark.parametrize(("partial_work", "updates"), [("keep", 10), ("drop", 1)])
def test_stragglers_are_kept_or_dropped(partial_work, updates, tmp_path):
    assert (
        play(tmp_path, lambda replies: replies, sites=10, stragglers=0.9, partial_work=partial_work)[2][
            "updates"
        ]
        == updates
    )
