from dataclasses import replace

import numpy as np
import pytest
from samples import flows, read

from fedsentry import FedsentryError
from fedsentry.privacy.accounting import Terms
from fedsentry.privacy.ledger import Ledger
from fedsentry.simulation.federation import Federation
from fedsentry.training.continuing import first_model
from fedsentry.training.planning import make_plan
from fedsentry.training.private_site import PrivateSite
from fedsentry.training.protocol import Task
from fedsentry.training.recipes import resolve

SETTINGS = resolve({"epsilon": 3, "sites": 1, "rounds": 2})


def started(folder):
    """A real site, as after a start or a restart."""
    table = read(flows(3000))
    plain = Federation.of(table, table.labels, resolve({"sites": 1}), folder).sites[0]
    site = PrivateSite(plain, SETTINGS, Ledger(folder, 4, 1e-6).admit("job", Terms.of(SETTINGS)))
    plan = make_plan({"site": site.summarise("bins")}, SETTINGS)[0]
    site.prepare(plan)
    return site, Task(1, first_model(plan), {}, 1.0)


def test_jobs_add_up_and_the_same_job_pays_once(tmp_path):
    terms = Terms.of(SETTINGS)
    for _ in range(2):
        Ledger(tmp_path, 4, 1e-6).admit("first", terms)
    ledger = Ledger(tmp_path, 4, 1e-6)
    for job, asked in (("second", terms), ("first", replace(terms, rounds=3))):
        with pytest.raises(FedsentryError, match="has 1 of its 4 left"):
            ledger.admit(job, asked)
    with pytest.raises(FedsentryError, match=r"asks for δ = 0\.0001"):
        ledger.admit("second", replace(terms, epsilon=0.5, delta=1e-4))
    with pytest.raises(FedsentryError, match="only private jobs"):
        ledger.admit("second", None)
    ledger.admit("second", replace(terms, epsilon=1))
    assert ledger.spent() == (4, 2e-8)


def test_a_restarted_site_repeats_its_answers_and_stops_when_the_job_has_had_its_steps(tmp_path):
    site, task = started(tmp_path)
    first = site.train(task)
    again, _ = started(tmp_path)
    assert again.summary == site.summary
    np.testing.assert_array_equal(again.train(task).update.delta, first.update.delta)
    assert again.train(replace(task, model=task.model + 0.01)) is not None
    assert started(tmp_path)[0].train(replace(task, round=2)) is None


def test_a_real_sites_noise_does_not_follow_from_the_seed(tmp_path):
    (one, _), (other, _) = started(tmp_path / "one"), started(tmp_path / "other")
    assert one.summary != other.summary
    task = Task(1, first_model(one.plan), {}, 1.0)
    deltas = [one.train(task).update.delta]
    (one.account.folder / "steps.safetensors").unlink()
    deltas.append(one.train(task).update.delta)
    assert not np.isclose(*deltas).all()
