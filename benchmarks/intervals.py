"""Simulates scores of photos in groups, and counts how often the 95 % interval holds the truth."""

import argparse
import itertools
import sys

import numpy as np

from evenstep.scoring.intervals import mean_interval

_GROUPS, _TRUTHS, _CORRELATIONS = (5, 8, 15, 40), (0.4, 0.7, 0.85, 0.95), (0.1, 0.4)
_LEAST, _MOST = 0.93, 0.97


def coverage(count: int, truth: float, correlation: float, answers: int, rounds: int) -> float:
    """Groups of 2 to 19 photos. With several `answers` a photo, its score is a fraction, as average precision is."""
    random, weight, covered = np.random.default_rng(0), 1 / correlation - 1, 0
    for _ in range(rounds):
        groups = np.repeat(np.arange(count), random.integers(2, 20, count))
        values = random.binomial(answers, random.beta(truth * weight, (1 - truth) * weight, count)[groups]) / answers
        low, high = mean_interval(values, groups)
        covered += low <= truth <= high
    return covered / rounds


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=4000)
    rounds, every = parser.parse_args().rounds, list[float]()
    print(f"| True score | {' | '.join(f'{count} groups' for count in _GROUPS)} |")
    for truth in _TRUTHS:
        kinds = list(itertools.product(_CORRELATIONS, (1, 4)))
        cells = [[coverage(count, truth, *kind, rounds) for kind in kinds] for count in _GROUPS]
        print(f"| {100 * truth:.0f} % | {' | '.join(f'{100 * min(x):.1f} to {100 * max(x):.1f}' for x in cells)} |")
        every += itertools.chain(*cells)
    below, above = sum(each < _LEAST for each in every), sum(each > _MOST for each in every)
    print(f"Of {len(every)} cases, {below} are below {_LEAST:.0%} and {above} above {_MOST:.0%}.")
    if below or above:
        sys.exit("A target is missed.")


if __name__ == "__main__":
    main()
