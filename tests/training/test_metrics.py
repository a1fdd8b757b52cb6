import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import log_softmax
from sklearn import metrics

from fedsentry.features.encoder import Encoder
from fedsentry.runs.model_file import Card
from fedsentry.training.metrics import Tally, brief_scores, full_scores, total

CARD = Card(
    model="gru",
    hidden=1,
    window=1,
    classes=tuple("abcde"),
    benign=("b", "d"),
    encoder=Encoder(encoding="raw", features=()),
)


@given(st.lists(st.integers(0, 4), min_size=2, max_size=60), st.integers(0, 99))
def test_scores_of_summed_tallies_match_scikit_learn(labels, seed):
    y = np.array(labels, np.int32)
    logs = log_softmax(np.random.default_rng(seed).normal(size=(len(y), 5)) + np.eye(5)[y], axis=1)
    guess, tally = logs.argmax(axis=1), total(Tally.each(logs, y, [1, 0, len(y) - 1]))
    found = full_scores(tally, CARD)

    assert found["accuracy"] == pytest.approx(metrics.accuracy_score(y, guess))
    assert found["loss"] == pytest.approx(metrics.log_loss(y, np.exp(logs), labels=range(5)))
    assert found["confusion"] == metrics.confusion_matrix(y, guess, labels=range(5)).tolist()
    for average in ("weighted", "macro"):
        expected = metrics.precision_recall_fscore_support(y, guess, average=average, zero_division=0)[:3]
        assert [found[f"{average}_{name}"] for name in ("precision", "recall", "f1")] == pytest.approx(
            expected
        )
    expected = np.array(metrics.precision_recall_fscore_support(y, guess, labels=range(5), zero_division=0)).T
    np.testing.assert_allclose([list(each.values()) for each in found["per_class"].values()], expected)
    benign = np.isin(y, [1, 3])
    assert found["false_alarm_rate"] == (
        pytest.approx(np.mean(~np.isin(guess[benign], [1, 3]))) if benign.any() else None
    )
    assert Tally.from_brief(brief_scores([tally], CARD)[0], 5).confusion.tolist() == found["confusion"]
