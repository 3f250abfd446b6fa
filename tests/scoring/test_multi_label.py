"""The scores of a multi-label model."""

import numpy as np
import pytest

from evenstep.scoring.classes import average_precisions, class_counts, multi_hot, multi_label_scores


def test_scores_by_hand():
    labels = np.array([[0, 1], [1, -1], [-1, -1], [0, -1]])
    logits = np.array([[3, -1, -1], [2, 1, 1], [-1, -1, -1], [1, -2, -1]], np.float32)
    each = class_counts({"labels": labels, "logits": logits}, 3)
    assert [column.tolist() for column in each] == [[2, 2, 0], [3, 1, 1], [2, 1, 0]]
    # Class 1's second image ties with a wrong one, and class 2 has no image.
    np.testing.assert_allclose(average_precisions(labels, logits), [(1 + 2 / 3) / 2, (1 + 2 / 3) / 2, np.nan])
    assert multi_label_scores(labels, logits) == pytest.approx(
        {"map": 5 / 6, "f1": 6 / 9, "macro_f1": (4 / 5 + 2 / 3) / 2}
    )
    assert multi_label_scores(labels[2:3], logits[2:3]) == {}


@pytest.mark.slow
def test_scores_are_those_of_scikit_learn():
    from sklearn.metrics import average_precision_score, f1_score

    random = np.random.default_rng(0)
    truth = multi_hot(labels := random.integers(-1, 7, (200, 3)), 7)
    logits = np.round(random.normal(truth - 0.5), 1)
    assert multi_label_scores(labels, logits) == pytest.approx(
        {
            "map": average_precision_score(truth, logits),
            "f1": f1_score(truth, logits >= 0, average="micro"),
            "macro_f1": f1_score(truth, logits >= 0, average="macro"),
        }
    )
