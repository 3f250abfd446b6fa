"""Intervals and thresholds, by simulation."""

import numpy as np
import pytest
from sklearn.metrics import roc_auc_score

from benchmarks.intervals import coverage
from evenstep.scoring.intervals import mean_interval
from evenstep.scoring.unknown import min_score, separation


@pytest.mark.parametrize("count", [5, 10, 20, 60])
@pytest.mark.parametrize("answers", [1, 4])
def test_the_interval_covers_the_truth_93_to_97_times_in_100(count, answers):
    assert 0.93 <= coverage(count, 0.6, 0.2, answers, rounds=2000) <= 0.97


@pytest.mark.parametrize("count", [5, 10, 20])
def test_with_few_errors_it_errs_on_the_wide_side(count):
    assert 0.93 <= coverage(count, 0.9, 0.3, 1, rounds=2000) <= 0.99


def test_it_is_near_wilsons_without_groups_and_says_nothing_of_one_group():
    assert mean_interval(np.arange(100) < 80, np.arange(100)) == pytest.approx([0.7112, 0.8666], abs=2e-3)
    assert mean_interval(np.ones(400), np.arange(400) // 10)[0] < 0.92
    assert mean_interval(np.ones(9), np.zeros(9)) == [0, 1]


@pytest.mark.parametrize(("count", "size"), [(8, 1), (25, 1), (200, 1), (8, 5), (25, 5), (200, 5)])
def test_min_score_keeps_the_share_of_new_photos_that_was_asked_for(count, size):
    random, groups = np.random.default_rng(0), np.repeat(np.arange(count), size)

    def draw(groups):
        return 0.6 + 0.1 * random.normal(size=groups.max() + 1)[groups] + 0.03 * random.normal(size=len(groups))

    kept = np.mean([draw(np.arange(300)) >= min_score(draw(groups), groups, 0.95) for _ in range(600)])
    assert 0.945 <= kept <= 0.98


def test_there_is_no_min_score_where_the_score_may_be_guessing():
    random, groups = np.random.default_rng(0), np.arange(60) // 3
    offered = [separation(random.random(20)[groups], groups, random.random(30), 0.95)["min_score"] for _ in range(100)]
    assert sum(each is not None for each in offered) <= 5
    known, unknown = random.beta(5, 2, 60).round(1), random.beta(2, 5, 30).round(1)
    found = separation(known, groups, unknown, 0.9)
    assert found["unknown_auroc"] == pytest.approx(roc_auc_score(np.arange(90) < 60, np.concatenate([known, unknown])))
    assert found["unknown_rejected"] == np.mean(unknown < found["min_score"]) > 0.3
