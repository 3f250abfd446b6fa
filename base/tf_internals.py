"""The private parts of TensorFlow 2.20 that evenstep uses. Look here first when upgrading it.

`trainer.step` also overrides private methods of Keras's optimisers, and `trainer.logdir.checkpoints` stands in for
`Checkpoint._write`.
"""

import contextlib
import ctypes
import functools
import os
from collections.abc import Callable, Iterator
from typing import Any

import tensorflow as tf
from tensorflow.python.data.ops import multi_device_iterator_ops
from tensorflow.python.distribute.cluster_resolver.slurm_cluster_resolver import expand_hostlist
from tensorflow.python.distribute.collective_all_reduce_strategy import CollectiveAllReduceExtended
from tensorflow.python.eager import context
from tensorflow.python.framework import ops
from tensorflow.python.framework.config import disable_op_determinism, is_op_determinism_enabled
from tensorflow.python.ops.summary_ops_v2 import import_event

__all__ = [
    "disable_op_determinism",
    "expand_hostlist",
    "import_event",
    "is_op_determinism_enabled",
]


def set_cpp_log_level(level: int) -> None:
    """TensorFlow logs through Abseil without applying TF_CPP_MIN_LOG_LEVEL, and Python has no switch for it."""
    with contextlib.suppress(OSError, AttributeError):  # Another build: put up with its messages.
        library = ctypes.CDLL(os.path.join(tf.sysconfig.get_lib(), "libtensorflow_framework.so.2"))
        library["_ZN4absl12lts_2025012714SetMinLogLevelENS0_18LogSeverityAtLeastE"](level)


@contextlib.contextmanager
def without_fusing_ops() -> Iterator[None]:
    """For the functions that this thread calls. The public switch for Grappler's remapper acts on all threads."""
    eager = context.context()
    before = eager.function_call_options
    config = tf.compat.v1.ConfigProto.FromString(before.config_proto_serialized)
    config.graph_options.rewrite_options.remapping = config.graph_options.rewrite_options.OFF
    eager.function_call_options = context.FunctionCallOptions(before.executor_type, config)
    try:
        yield
    finally:
        eager.function_call_options = before


@contextlib.contextmanager
def untuned_device_iterators() -> Iterator[None]:
    """Each device's iterator otherwise gets a thread that tunes nothing and sleeps for ever longer, up to a minute. On
    a busy machine it can miss its cancellation, and TensorFlow then waits for it to wake before it frees the iterator.
    """
    create, untuned = multi_device_iterator_ops._create_device_dataset, tf.data.Options()
    untuned.autotune.enabled = False
    multi_device_iterator_ops._create_device_dataset = lambda *arguments: create(*arguments).with_options(untuned)
    try:
        yield
    finally:
        multi_device_iterator_ops._create_device_dataset = create


def checkpoint_readers(checkpoint: tf.train.Checkpoint) -> dict[str, Callable[[], tf.Tensor]]:
    """For each key that `checkpoint.write` would store, what gives its value, which may share a variable's memory."""

    def read(stored: Any) -> tf.Tensor:
        whole = stored[""] if isinstance(stored, dict) else stored  # Only a partitioned variable has slices.
        return whole if tf.is_tensor(whole) else whole.tensor

    by_object, _, own_savers, _ = checkpoint._saver._gather_serialized_tensors()
    assert not own_savers, "Objects with a registered saver would be left out."
    return {key: functools.partial(read, stored) for by_key in by_object.values() for key, stored in by_key.items()}


def peer_answers(task: str, seconds: float) -> bool:
    """The peer's server replies from C++, however busy its Python is. A restarted peer counts as gone."""
    try:
        context.context().check_collective_ops_peer_health(task, timeout_in_ms=int(seconds * 1000))
    except tf.errors.OpError:
        return False
    return True


def use_new_collective_keys() -> None:
    """Each MirroredStrategy numbers its collectives alike, so a process's second run would clash with its first."""
    tf.distribute.MirroredStrategy._collective_key_base += 1000


def reduce_integers_in_place(strategy: tf.distribute.Strategy) -> None:
    """TensorFlow joins and splits even a lone tensor around its collective. A GPU has no kernel that splits int64, so
    the sums would travel to the host and back.
    """

    def batch_all_reduce(launcher: Any, packs: list[list[tf.Tensor]], options: Any = None) -> list[tf.Tensor]:
        if [[each.dtype for each in pack] for pack in packs] == [[tf.int64]]:
            return [launcher.all_reduce(packs[0][0], None, options)]
        return type(launcher).batch_all_reduce(launcher, packs, options)

    for name in ("_collective_ops", "_cross_device_ops"):
        for launcher in getattr(getattr(strategy.extended, name, None), "_launchers", ()):
            launcher.batch_all_reduce = functools.partial(batch_all_reduce, launcher)


def abort_collectives() -> None:
    """Makes those that are waiting, and all later ones, fail."""
    context.context().abort_collective_ops(tf.errors.UNAVAILABLE, "A worker has left.")


def disable_peer_checks() -> None:
    """TensorFlow's two ways of watching peers both wait without limit for one that never starts."""
    context.context().configure_coordination_service(service_type="")
    CollectiveAllReduceExtended._enable_check_health = False


@contextlib.contextmanager
def overriding_gradient(op_type: str, gradient: Callable[..., Any]) -> Iterator[None]:
    """`gradient` gets the usual function as its first argument. A tape ignores a graph's `gradient_override_map`."""
    entry = ops._gradient_registry._registry[op_type]
    usual = entry["type"]
    entry["type"] = functools.partial(gradient, usual)
    try:
        yield
    finally:
        entry["type"] = usual
