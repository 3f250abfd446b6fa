"""Chooses among one machine, several workers and a TPU."""

import contextlib
import importlib.metadata
from pathlib import Path

import tensorflow as tf

from ...base.errors import UsageError, UserError, reason
from ...base.files import storage
from ...base.tf_internals import reduce_integers_in_place
from ...settings.train import TrainFlags, TrainSettings
from .cluster import Cluster
from .devices import one_machine
from .topology import find_topology
from .workers import joined


def connect(settings: TrainFlags) -> contextlib.AbstractContextManager[Cluster]:
    if settings.strategy == "tpu" or settings.tpu:
        return contextlib.nullcontext(connect_tpu(settings.tpu or "local"))
    topology = None if settings.strategy == "mirrored" else find_topology()
    if topology is None and settings.strategy == "multi_worker":
        raise UsageError("--strategy=multi_worker needs TF_CONFIG to be set, or srun with several tasks.")
    if topology and len(topology.workers) > 1:
        return joined(topology, settings)
    return contextlib.nullcontext(one_machine(settings.num_devices))


def configure(cluster: Cluster, settings: TrainSettings, reads_local_files: bool) -> None:
    """Checks and applies the settings that are known only once an earlier run's have been read."""
    if cluster.device_type == "TPU":
        _check_for_tpu(cluster, settings, reads_local_files)
    if settings.deterministic:
        threads = tf.config.threading.get_intra_op_parallelism_threads()
        if cluster.device_type == "CPU" and threads != settings.cpu_threads:
            raise UsageError(
                f"TensorFlow is already running without --cpu_threads={settings.cpu_threads}, so a deterministic run "
                "would have other bits than elsewhere. Train in a new process."
            )
        reduce_integers_in_place(cluster.strategy)
        tf.config.experimental.enable_op_determinism()
        tf.config.experimental.enable_tensor_float_32_execution(False)


def _check_for_tpu(cluster: Cluster, settings: TrainSettings, reads_local_files: bool) -> None:
    if settings.precision == "mixed_float16":
        raise UsageError("A TPU has no float16. Use --precision=mixed_bfloat16.")
    if settings.debug:
        raise UsageError("A TPU cannot run eagerly. Add --nodebug, or debug on a CPU: it takes the same steps.")
    if cluster.hosts > 1 and (reads_local_files or storage.is_local(settings.logdir)):
        raise UsageError(
            "The hosts of a TPU pod cannot see this machine's disk. Put --logdir and the data, as plain TFRecord "
            "files, on gs://, and leave --cache_records out."
        )


def connect_tpu(name: str) -> Cluster:
    """Called only when the user asks for a TPU, because the resolver may contact Google Cloud."""
    try:
        resolver = tf.distribute.cluster_resolver.TPUClusterResolver(tpu=name)
        if name != "local":
            tf.config.experimental_connect_to_cluster(resolver)
        tf.tpu.experimental.initialize_tpu_system(resolver)
        strategy = tf.distribute.TPUStrategy(resolver)
    except (tf.errors.OpError, ValueError, RuntimeError, OSError, ImportError) as error:
        raise UserError(f"Cannot use --tpu={name}: {reason(error)}. {_remedy()}") from None
    return Cluster(strategy, "TPU", hosts=strategy.extended.num_hosts)


def _remedy() -> str:
    try:
        files, libtpu = importlib.metadata.files("tensorflow-tpu") or [], importlib.metadata.version("libtpu")
    except importlib.metadata.PackageNotFoundError:
        return "A TPU needs tensorflow-tpu and libtpu, from the extra `tpu`; docs/hardware.md has the commands."
    # Both packages own the same files, and the one installed last wins.
    libraries = [(Path(file.locate()), file.size) for file in files if file.name.startswith("libtensorflow_cc.")]
    if not libraries or any(not path.exists() or path.stat().st_size != size for path, size in libraries):
        return (
            "The TPU build was overwritten or removed: pip install --force-reinstall --no-deps tensorflow-tpu==2.20.0"
        )
    if libtpu != "0.0.14":
        return f"TensorFlow 2.20 is built for libtpu 0.0.14, not {libtpu}: pip install libtpu==0.0.14"
    return "Use --tpu=local on a single TPU VM and the TPU's name on a pod, and check that no other process holds it."
