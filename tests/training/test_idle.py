import pytest
from samples import flows

import fedsentry
from fedsentry import FedsentryError
from fedsentry.algorithms import ALGORITHMS
from fedsentry.deployment.jobs import Jobs
from fedsentry.training.idle import check_used
from fedsentry.training.recipes import resolve


def check(given, config=None):
    check_used(given, config or {}, [resolve(given, config)])


@pytest.mark.parametrize(
    ("given", "needed"),
    [
        ({"mu": 5}, {"algorithm": "gfedprox"}),
        ({"fixed_g": 1}, {"algorithm": "gfedprox"}),
        ({"q": 2}, {"algorithm": "qfedavg"}),
        ({"trim": 0.1}, {"aggregation": "krum"}),
        ({"beta": 0.5}, {"algorithm": "fedavgm-client"}),
        ({"beta2": 0.5}, {"server_rule": "fedyogi"}),
        ({"server_optimizer": "lion"}, {"algorithm": "fedopt"}),
        ({"clip": 0.1}, {"epsilon": 3}),
        ({"delta": 1e-6}, {"epsilon": 3}),
        ({"sample_rate": 0.5}, {"epsilon": 3}),
    ],
    ids=str,
)
def test_a_parameter_of_a_method_that_the_run_lacks_is_named(given, needed, caplog):
    check(given | needed)
    assert not caplog.messages
    check(given)
    check({}, given)
    assert [message.partition(" = ")[0] for message in caplog.messages] == [min(given)] * 2


@pytest.mark.parametrize(
    ("given", "unread", "read"),
    [
        ({"sites": 5}, {"split": "file"}, {}),
        ({"sites": 5}, {"split": "column:ward"}, {}),
        ({"test_share": 0.5}, {"test": "test.csv"}, {}),
        ({"bins": 4}, {"encoding": "zscore"}, {}),
        ({"hidden": 4}, {"model": "linear"}, {}),
        ({"optimizer_eps": 1}, {"optimizer": "sgd"}, {}),
        ({"batch": 4}, {"epsilon": 3}, {}),
        ({"sample_rate": 0.5}, {"epsilon": 3, "algorithm": "fedsgd"}, {"epsilon": 3}),
        ({"gate_width": 3}, {"gate": "none"}, {}),
        ({"sampling": "size"}, {}, {"fraction": 0.5}),
        ({"partial_work": "drop"}, {}, {"stragglers": 0.5}),
        ({"deadline": 5}, {}, {"engine": "flare"}),
    ],
    ids=str,
)
def test_another_setting_that_the_run_does_not_read_is_named(given, unread, read, caplog):
    check(given | read)
    assert not caplog.messages
    check(given | unread)
    (message,) = caplog.messages
    assert message.startswith(f"{min(given)} = ")


@pytest.mark.parametrize(
    "more", [{}, {"recipe": "plain"}, {"model": "linear"}, {"significance": 0.1}], ids=str
)
def test_no_preset_and_no_saved_config_is_complained_of(more, caplog):
    for algorithm in ALGORITHMS:
        saved = resolve({"algorithm": algorithm} | more).model_dump()
        check(saved)
        check({"algorithm": "fedavg"}, saved)
    assert not caplog.messages


def test_train_names_it_and_a_resumed_run_does_not(tmp_path, caplog):
    for resume in (False, True):
        fedsentry.train(flows(300), tmp_path, resume=resume, clip=0.5, sites=2, rounds=1, epochs=1)
    assert caplog.messages == ["clip = 0.5 has no effect without epsilon."]


def test_a_comparison_names_only_what_none_of_its_runs_reads(tmp_path, caplog):
    small = {"repeats": 1, "sites": 2, "rounds": 1, "epochs": 1}
    fedsentry.compare(flows(300), tmp_path, algorithms=["fedavg", "fedprox"], mu=5, q=2, **small)
    assert caplog.messages == ["q = 2.0 has no effect without qfedavg."]


def test_a_column_cannot_be_both_dropped_and_kept():
    with pytest.raises(FedsentryError, match="both to be dropped and to be kept"):
        fedsentry.inspect(flows(), drop="Bytes", keep="bytes")


def test_a_job_says_what_it_does_not_take(tmp_path, caplog):
    with pytest.raises(FedsentryError, match="sets its own engine"):
        Jobs(tmp_path).submit("run", {"engine": "local"}, {})
    Jobs(tmp_path).submit("run", {}, {"label": "kind", "sites": 20, "rounds": 2})
    assert caplog.messages == ["The job leaves out the file's label: each site reads its own data."]
