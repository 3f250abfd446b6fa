"""--images_per_class: which records make up each batch of P classes with K photos each.

The classes take turns: each round is a random order of all of them, dealt out in whole batches. A class's photos are
drawn anew at each turn, from as many of its groups as it has. Stored runs depend on every draw here.
"""

import numpy as np
import tensorflow as tf

from ...base import randomness


class ClassOrder:
    """Stands in for `Order`. `labels` is negative for records without a class, and `groups` 0 for those without one."""

    block = 1

    def __init__(self, labels: np.ndarray, groups: np.ndarray, batch_size: int, per_class: int, seed: int) -> None:
        self.examples, self.batch_size, self.window, self.seed = len(labels), batch_size, batch_size, seed
        self._per_class = per_class
        numbers = np.flatnonzero(labels >= 0)
        self._records = numbers[np.lexsort((groups[numbers], labels[numbers]))]
        labels, groups = labels[self._records], groups[self._records]
        opens_class = np.diff(labels, prepend=-1) != 0
        opens_group = opens_class | (groups == 0) | (groups != np.roll(groups, 1))
        # Where each group begins among the records and each class among the groups, followed by the end of the last.
        self._group_starts = np.append(np.flatnonzero(opens_group), len(labels))
        self._class_starts = np.append(np.flatnonzero(opens_class[opens_group]), opens_group.sum())
        self._pools = _pools(np.diff(self._group_starts[self._class_starts]), batch_size // per_class)

    def windows(self, first_position: int) -> tf.data.Dataset:
        """Endless batches of positions and record numbers, from the first position of a step on."""
        first_step = first_position // self.batch_size
        turns = [self._turns(*pool, f"classes{number}", first_step) for number, pool in enumerate(self._pools)]
        tables = [tf.constant(each, tf.int64) for each in (self._class_starts, self._group_starts, self._records)]
        steps = tf.data.Dataset.zip(tf.data.Dataset.counter(first_step), *turns)
        return steps.map(lambda step, *classes: self._batch(step, tf.concat(classes, 0), *tables))

    def _turns(self, members: np.ndarray, places: int, purpose: str, first_step: int) -> tf.data.Dataset:
        """For each step, the classes in these places. They repeat only if there are too few."""
        steps = max(1, len(members) // places)

        def one_round(number: tf.Tensor) -> tf.data.Dataset:
            order = randomness.permutation(randomness.seeds_at(self.seed, number), purpose, len(members))
            dealt = tf.gather(tf.gather(members, order), tf.range(steps * places) % len(members))
            skipped = tf.maximum(first_step - number * steps, 0)
            return tf.data.Dataset.from_tensor_slices(tf.reshape(dealt, [steps, places])[skipped:])

        return tf.data.Dataset.counter(first_step // steps).flat_map(one_round)

    def _batch(
        self, step: tf.Tensor, classes: tf.Tensor, class_starts: tf.Tensor, group_starts: tf.Tensor, records: tf.Tensor
    ) -> tuple[tf.Tensor, tf.Tensor]:
        """A row for each photo and a column for each class, so that a micro-batch's BatchNorm sees many classes."""
        k, seed = self._per_class, randomness.seeds_at(self.seed, step)
        draws = tf.cast(randomness.integers(seed, "photos", [3, k, self.batch_size // k]), tf.int64)
        turn, first = tf.range(k, dtype=tf.int64)[:, tf.newaxis], tf.gather(class_starts, classes)
        count = tf.gather(class_starts, classes + 1) - first
        # The class's groups lie in a ring, which is cut at a random place into K stretches that give one group each.
        ring = tf.maximum(count, k)
        low, high = turn * ring // k, (turn + 1) * ring // k
        groups = first + (draws[0, 0] + low + draws[1] % (high - low)) % count
        # A group that comes up again gives its next photo.
        within = tf.transpose(tf.gather(tf.transpose(draws[2]), tf.transpose(turn % count), batch_dims=1))
        start = tf.gather(group_starts, groups)
        places = start + (within + turn // count) % (tf.gather(group_starts, groups + 1) - start)
        positions = step * self.batch_size + tf.range(self.batch_size, dtype=tf.int64)
        return positions, tf.gather(records, tf.reshape(places, [-1]))


def _pools(sizes: np.ndarray, places: int) -> list[tuple[np.ndarray, int]]:
    """Sets of classes, each with its number of places in a batch.

    A class of one photo has only augmented copies for positives, which teach little. So such classes get at most half
    of the places, as long as there are others to fill the rest.
    """
    single, others = np.flatnonzero(sizes == 1), np.flatnonzero(sizes > 1)
    own = min(len(others), places // 2)
    if not own or len(single) * own <= len(others) * (places - own):
        return [(np.arange(len(sizes)), places)]
    return [(others, own), (single, places - own)]
