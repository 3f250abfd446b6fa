import numpy as np
import pytest
import tensorflow as tf

from evenstep.base import randomness
from evenstep.datasets.pipeline.feeds import TrainingFeed
from evenstep.datasets.pipeline.order import Order, fixed_subset
from evenstep.datasets.pipeline.validation_feed import ValidationFeed
from evenstep.datasets.preprocessing.chain import Preprocessing
from tests.harness import opened
from tests.samples import numbered_record, write_shard


def numbers(order, first, count):
    positions, found = order.windows(first).unbatch().batch(count).take(1).get_single_element()
    assert positions.numpy().tolist() == list(range(first, first + count))
    return found.numpy()


@pytest.mark.parametrize("seed", range(8))
def test_each_epoch_is_a_fresh_permutation_from_wherever_it_starts(seed):
    random = np.random.default_rng(seed)
    examples = int(random.integers(30, 1500))
    order = Order(examples, int(random.integers(1, 200)), int(random.choice([1, 2, 7, 5000])), seed)
    epochs = numbers(order, 0, 3 * examples).reshape(3, examples)
    assert (np.sort(epochs) == np.arange(examples)).all()
    assert len({tuple(epoch) for epoch in epochs}) == 3
    first = int(random.integers(1, 2 * examples))
    assert numbers(order, first, examples).tolist() == epochs.ravel()[first : first + examples].tolist()


def test_a_late_start_skips_nothing_by_reading():
    """Were the 10^12 earlier positions walked through, this would never end."""
    assert sorted(numbers(Order(100, 8, 1, 0), 10**12, 100)) == list(range(100))


def test_the_order_of_stored_runs_never_changes():
    assert numbers(Order(1000, 8, 1, 0), 996, 8).tolist() == [30, 169, 598, 234, 14, 665, 151, 21]
    assert numbers(Order(1000, 8, 4, 3), 996, 8).tolist() == [81, 809, 325, 709, 730, 623, 44, 674]


def test_blocks_give_a_host_long_reads_and_still_mix_sorted_data():
    batches = numbers(Order(65_536, 64, 32, 0), 0, 65_536).reshape(-1, 64)
    one_host = np.sort(batches[:, :8].ravel())
    assert np.count_nonzero(np.diff(one_host) > 1) <= len(one_host) / 32
    classes = batches // 656  # A hundred classes, one after the other.
    assert min(len(set(batch)) for batch in classes) > 35


def test_a_validation_subset_is_spread_and_always_the_same():
    subset = fixed_subset(1000, 100).numpy()
    assert len(set(subset)) == 100 and subset.min() < 100 and subset.max() > 900
    assert subset.tolist() == fixed_subset(1000, 100).numpy().tolist()


def test_random_floats_are_uniform_independent_and_the_same_under_xla():
    def draw(position, stream="a"):
        return randomness.uniform(randomness.seeds_at(1, position), stream, [20_000])

    values = draw(tf.constant(2**33, tf.int64))
    assert np.histogram(values, 10, (0, 1))[0].min() > 1850
    for other in (
        draw(tf.constant(0)),
        draw(tf.constant(2**33 + 1, tf.int64)),
        draw(tf.constant(2**33, tf.int64), "b"),
    ):
        assert abs(np.corrcoef(values, other)[0, 1]) < 0.03
    np.testing.assert_array_equal(tf.function(draw, jit_compile=True)(tf.constant(2**33, tf.int64)), values)


@pytest.fixture
def numbered(tmp_path):
    def make(*sizes):
        for shard, part in enumerate(np.split(np.arange(sum(sizes)), np.cumsum(sizes)[:-1])):
            write_shard(tmp_path / f"shard{shard}", map(numbered_record, part.tolist()))
        return opened(tmp_path / "shard*"), Preprocessing("decode|resize(2)", "flag", 2)

    return make


def global_batches(make_batches, steps, hosts, devices_per_host=1):
    """What all devices get at each step, joined in the order of the devices."""
    shares = []
    for host in range(hosts):
        context = tf.distribute.InputContext(hosts, host, hosts * devices_per_host)
        shares.append(list(make_batches(context).take(steps * devices_per_host).as_numpy_iterator()))
    parts = [
        share[step * devices_per_host + n] for step in range(steps) for share in shares for n in range(devices_per_host)
    ]
    return {key: np.concatenate([part[key] for part in parts]) for key in parts[0]}


@pytest.mark.parametrize(
    ("sizes", "block"), [pytest.param((3,), 1, marks=pytest.mark.slow), ((1, 150, 20), 1), ((1, 150, 20), 4)]
)
def test_any_hosts_and_devices_get_the_same_batches(numbered, sizes, block):
    records, preprocessing = numbered(*sizes)
    order = Order(len(records), 12, block, 0)
    feed = TrainingFeed(records, preprocessing, order)
    alone = global_batches(lambda host: feed.batches(5, host), 20, hosts=1)
    assert alone["labels"].tolist() == records.labels[numbers(order, 60, 240), 0].tolist()
    assert alone["images"][:, 0, 0, 0].tolist() == alone["labels"].tolist()
    shared = global_batches(lambda host: feed.batches(5, host), 20, hosts=3, devices_per_host=2)
    assert all(np.array_equal(alone[key], shared[key]) for key in alone)


def test_a_host_reads_only_its_share(numbered):
    records, preprocessing = numbered(*[1] * 16)
    order = Order(16, 16, 1, 0)
    theirs = numbers(order, 8, 8)
    for number in theirs:
        tf.io.gfile.remove(records.locate(number)[0].path)
    batches = TrainingFeed(records, preprocessing, order).batches(0, tf.distribute.InputContext(2, 0, 2))
    assert sorted(next(iter(batches))["labels"].numpy()) == sorted(set(range(16)) - set(records.labels[theirs, 0]))


@pytest.mark.parametrize(("examples", "hosts"), [(1, 4), (13, 2), pytest.param(300, 4, marks=pytest.mark.slow)])
def test_validation_has_each_example_once_on_any_hosts(numbered, examples, hosts):
    feed = ValidationFeed(*numbered(examples), np.arange(examples), batch_size=8)
    batches = global_batches(feed.batches, feed.steps, hosts)
    assert sorted(batches["labels"][batches["mask"]]) == list(range(examples))
