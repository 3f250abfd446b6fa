"""When two models are called different, by simulation."""

import numpy as np
import pytest
from scipy.special import expit

from evenstep.scoring.differences import paired_difference


def answers(random, sizes, skills, scatter):
    """Photos and groups differ in how hard they are, and each model has groups that it likes."""
    groups = np.repeat(np.arange(len(sizes)), sizes)
    ease = random.normal(size=len(sizes))[groups] + random.logistic(size=len(groups))
    own = scatter * (random.normal(size=(len(skills), len(sizes)))[:, groups] + random.normal(size=len(groups)))
    return np.array(skills)[:, np.newaxis] + ease + own, groups


@pytest.mark.parametrize("runs", [2, 5])
@pytest.mark.parametrize("as_scores", [lambda x: (x > 0).astype(float), expit], ids=["top1", "precision"])
@pytest.mark.parametrize(
    ("sizes", "scatter"),
    [([1] * 58, 0.3), ([1] * 400, 1), ([10] * 8, 2), ([10] * 40, 2), ([60, 30, *[4] * 20, *[1] * 30], 1)],
)
def test_equal_models_are_called_different_at_most_six_times_in_a_hundred(sizes, scatter, as_scores, runs):
    random, alarms = np.random.default_rng(0), []
    for _ in range(1000):
        margins, groups = answers(random, sizes, [1.5] * runs, scatter)
        first, *others = as_scores(margins)
        alarms.append(any(paired_difference(each - first, groups, runs - 1).is_clear for each in others))
    assert np.mean(alarms) <= 0.06


def test_a_real_gap_is_found_and_its_interval_holds_the_truth():
    random = np.random.default_rng(0)

    def gains(groups):
        margins, members = answers(random, [4] * groups, [1, 1.7], 0.7)
        return np.subtract(*(margins[::-1] > 0).astype(float)), members

    truth, found = gains(100_000)[0].mean(), [paired_difference(*gains(200)) for _ in range(400)]
    assert np.mean([each.is_clear for each in found]) > 0.9
    assert np.mean([each.interval[0] < truth < each.interval[1] for each in found]) > 0.93


def test_a_burst_counts_once():
    gains = np.array([1.0] * 20 + [0.0] * 80)
    assert paired_difference(gains, np.arange(100)).is_clear
    assert not paired_difference(gains, np.arange(100) // 20).is_clear


def test_the_further_photos_that_it_names_mostly_suffice():
    gains = np.array([1.0] * 12 + [-1.0] * 7 + [0.0] * 81)
    total, random = 100 + paired_difference(gains, np.arange(100)).more_photos, np.random.default_rng(0)
    found = [paired_difference(random.choice(gains, total), np.arange(total)).is_clear for _ in range(300)]
    assert 0.72 < np.mean(found) < 0.92


def test_agreement_on_a_few_photos_does_not_prove_equality():
    same = paired_difference(np.zeros(58), np.arange(58))
    assert same.more_photos is None and not same.is_clear and 0.04 < same.interval[1] < 0.06
    assert not paired_difference(np.ones(50), np.zeros(50)).is_clear
