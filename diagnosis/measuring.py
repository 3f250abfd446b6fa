"""Times each stage of a planned run alone, and then all of them together."""

import contextlib
import dataclasses
import math
import random
import time
from collections.abc import Callable, Iterator

import tensorflow as tf

from ..base.console import notice, say
from ..base.errors import UserError
from ..classes.targets import Targets
from ..datasets.pipeline import stage_timing
from ..datasets.pipeline.fake_feed import FakeFeed
from ..datasets.pipeline.feeds import TrainingFeed, endless
from ..planning.planned_run import Plan
from ..trainer.bad_records import explained
from ..trainer.distribute.cluster import Cluster
from ..trainer.profiling import StepTimer
from ..trainer.protocols import Batch
from ..trainer.step.state import TrainState
from .rates import Rates

_ENOUGH_IMAGES_ON_CPU = 64
_NEGLIGIBLE_SHARE = 0.2
_MOST_IMAGES_TIMED = 10**6


def measure(plan: Plan, cluster: Cluster, state: TrainState, seconds: float) -> tuple[Rates, list[bytes]]:
    """`seconds` is for each timing. Also returns some of the encoded images, to try remedies on."""
    plan = _with_short_steps(plan, cluster)
    feed = plan.training_feed()
    if isinstance(feed, TrainingFeed):
        (read, decode, augment), samples = _time_input(plan, cluster, feed, seconds)
    else:
        (read, decode, augment), samples = [math.inf] * 3, []
    with _from_anywhere(plan, feed) as first_step:
        on_device, model, together = _time_steps(plan, cluster, state, feed, first_step, seconds)
    together = min(together, read)  # A short timing may use only records that were prefetched.
    return Rates(read, decode, augment, on_device, model, together, cluster.device_type == "CPU"), samples


@contextlib.contextmanager
def _from_anywhere(plan: Plan, feed: TrainingFeed | FakeFeed) -> Iterator[int]:
    """A random step to start a timing at, so that its records do not come from the system's file cache."""
    images = min(2 * len(plan.train), _MOST_IMAGES_TIMED) if plan.train else 0
    first_step = random.SystemRandom().randrange(plan.settings.max_iters)
    with explained(feed, first_step, 1 + images // plan.settings.batch_size * plan.settings.augment_repeats):
        yield first_step


def _with_short_steps(plan: Plan, cluster: Cluster) -> Plan:
    """A CPU may need minutes for a step of many micro-batches, all of which take equally long."""
    settings = plan.settings
    unit = math.lcm(settings.micro_batch_size * cluster.replicas, settings.augment_repeats)
    enough = unit * -(-_ENOUGH_IMAGES_ON_CPU // unit)
    if cluster.device_type != "CPU" or settings.batch_size <= 2 * enough:
        return plan
    notice(f"to be quick, the timed steps take {enough} of the batch's {settings.batch_size} images.")
    config = dataclasses.replace(plan.config, settings=dataclasses.replace(settings, batch_size=enough))
    return dataclasses.replace(plan, config=config)


def _time_input(plan: Plan, cluster: Cluster, feed: TrainingFeed, seconds: float) -> tuple[list[float], list[bytes]]:
    """Times the input on this host, and assumes that the others are as fast."""
    say("Timing the input's stages.")
    with _from_anywhere(plan, feed) as first_step:
        host = tf.distribute.InputContext(cluster.hosts, 0, cluster.replicas)
        reading = stage_timing.time_reading(feed, first_step, host, seconds)
    samples = stage_timing.usable(reading.samples, plan.pp_train)
    if not samples:
        culprit = feed.find_bad_record(first_step, 1)
        raise UserError(f"{culprit}, and the records after it are no better. `check` lists them.")
    decode = stage_timing.decoding_rate(samples, plan.pp_train, seconds)
    augment = stage_timing.augmenting_rate(samples, plan.pp_train, seconds)
    return [cluster.hosts * rate for rate in (reading.rate, decode, augment)], samples


def _time_steps(
    plan: Plan, cluster: Cluster, state: TrainState, feed: TrainingFeed | FakeFeed, first_step: int, seconds: float
) -> tuple[float, float, float]:
    """The rates of the device's part of preprocessing, of the model, and of everything together."""
    settings, distribute = plan.settings, cluster.strategy.distribute_datasets_from_function

    def first_batch(host: tf.distribute.InputContext) -> tf.data.Dataset:
        return endless(feed.batches(first_step, host).take(cluster.replicas // cluster.hosts).cache().repeat())

    say("Timing the model, alone and then with its input.")
    repeated, timer = cluster.iterate(distribute(first_batch)), StepTimer(cluster, state, feed, settings)
    model = timer.rate(repeated, seconds)
    together = timer.rate(cluster.iterate(distribute(lambda host: feed.batches(first_step, host))), 2 * seconds)
    if cluster.device_type == "TPU":  # Outside a step, its part of preprocessing would run on the host.
        return math.inf, model, together
    micro_batch = {
        key: cluster.first_replica(value)[: settings.micro_batch_size]
        for key, value in next(repeated).items()
        if key != "bad_records"
    }
    preprocess = tf.function(feed.preprocess_on_device, autograph=False, jit_compile=cluster.compiles(settings) or None)
    devices = cluster.hosts if cluster.device_type == "CPU" else cluster.replicas
    on_device = devices * settings.micro_batch_size * _calls_per_second(lambda: preprocess(micro_batch), seconds / 4)
    if cluster.exchange([model > _NEGLIGIBLE_SHARE * on_device]).any():  # Only then is it worth compiling again.
        model = StepTimer(cluster, state, _Unprocessed(), settings).rate(repeated, seconds)
    return on_device, model, together


def _calls_per_second(work: Callable[[], object], seconds: float) -> float:
    work()
    calls, started = 0, time.perf_counter()
    while (elapsed := time.perf_counter() - started) < seconds or not calls:
        work()
        tf.test.experimental.sync_devices()
        calls += 1
    return calls / elapsed


class _Unprocessed:
    """Leaves out the device's part of preprocessing."""

    def preprocess_on_device(self, batch: Batch) -> tuple[tf.Tensor, Targets]:
        return tf.cast(batch["images"], tf.float32) / 255, Targets.of(batch["labels"])
