import numpy as np
import pytest

from fedsentry import FedsentryError
from fedsentry.algorithms.pace import paces
from fedsentry.training.recipes import resolve


def test_paces_match_a_worked_example():
    # 1, 3 and 6 steps, so τ = (100·1 + 300·3 + 600·6) / 1000 = 4.6.
    found = paces(np.array([100.0, 300, 600]), resolve({"batch": 100}))
    np.testing.assert_allclose(found, [4, 4.6 / 3, 4.6 / 6])


@pytest.mark.parametrize(
    "given", [{"recipe": "plain"}, {"algorithm": "scaffold"}, {"optimizer": "sgd"}, {"epsilon": 3}], ids=str
)
def test_the_papers_and_privacy_keep_one_rate(given):
    assert paces(np.array([100.0, 9000]), resolve(given)).tolist() == [1, 1]


def test_a_rule_that_assumes_one_rate_refuses_it():
    with pytest.raises(FedsentryError, match="one local rate"):
        resolve({"algorithm": "fedavgm-client", "even_pace": True})
