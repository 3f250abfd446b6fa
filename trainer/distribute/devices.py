"""Finds the devices of this machine."""

import contextlib
import os
import re
import shlex
import subprocess
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import tensorflow as tf

from ...base.console import counted
from ...base.errors import UsageError
from ...base.runtime import computes_bfloat16
from ...base.tf_internals import use_new_collective_keys
from ...settings.train import TrainFlags
from .cluster import Cluster

_NVIDIA_VENDOR = "0x10de"
_DISPLAY_CLASS = "0x03"
_VOLTA, _AMPERE = 7, 8  # The compute capabilities that brought tensor cores for float16 and for bfloat16.
_BLACKWELL = 10


def claim_devices(wanted: int) -> tuple[str, int]:
    """The type and number of the devices to train on. Must precede TensorFlow's first op."""
    gpus = tf.config.list_physical_devices("GPU")
    if wanted > len(gpus) > 0:
        raise UsageError(f"--num_devices={wanted}, but this machine has {counted(len(gpus), 'usable GPU')}.")
    try:
        if gpus:
            tf.config.set_visible_devices(gpus[: wanted or None], "GPU")
        elif wanted > 1:
            cpu = tf.config.list_physical_devices("CPU")[0]
            tf.config.set_logical_device_configuration(cpu, [tf.config.LogicalDeviceConfiguration()] * wanted)
    except RuntimeError:  # TensorFlow runs already, so its devices are fixed; there may well be enough.
        if wanted > len(tf.config.list_logical_devices("GPU" if gpus else "CPU")):
            raise UsageError(f"--num_devices={wanted} needs a new process: this one started with fewer.") from None
    return ("GPU", wanted or len(gpus)) if gpus else ("CPU", wanted or 1)


def fix_thread_count(flags: TrainFlags) -> None:
    """Kernels cut their sums by the number of threads, which TensorFlow would take from the number of cores."""
    if flags.deterministic:
        with contextlib.suppress(RuntimeError):  # TensorFlow runs already; `strategies.configure` says so.
            tf.config.threading.set_intra_op_parallelism_threads(flags.cpu_threads)


def _generations() -> list[int]:
    details = map(tf.config.experimental.get_device_details, tf.config.get_visible_devices("GPU"))
    return [each.get("compute_capability", (0,))[0] for each in details]


def new_gpu_advice() -> str | None:
    """TensorFlow says this only in its log, which is hidden."""
    if max(_generations(), default=0) < _BLACKWELL:
        return None
    return (
        "TensorFlow 2.20 has no kernels for Blackwell GPUs. The driver compiles them, which can take half an hour, "
        "and some may fail. Set CUDA_CACHE_MAXSIZE=4294967296 to keep them for the next start."
    )


def best_precision(device_type: str) -> str:
    """What --precision=auto stands for."""
    if device_type == "GPU":
        generation = min(_generations())
        return "mixed_bfloat16" if generation >= _AMPERE else "mixed_float16" if generation >= _VOLTA else "float32"
    return "mixed_bfloat16" if device_type == "TPU" or computes_bfloat16() else "float32"


def one_machine(wanted: int) -> Cluster:
    device_type, count = claim_devices(wanted)
    reduction = tf.distribute.ReductionToOneDevice() if device_type == "CPU" else None
    devices = [f"/{device_type}:{number}" for number in range(count)]
    use_new_collective_keys()
    return Cluster(tf.distribute.MirroredStrategy(devices, reduction), device_type)


def for_inference(wanted: int) -> Cluster:
    """One device needs no strategy, and this leaves the choice of devices open for a training that follows."""
    if (count := wanted or len(tf.config.get_visible_devices("GPU"))) > 1:
        return one_machine(count)
    return Cluster(tf.distribute.get_strategy(), "GPU" if tf.config.get_visible_devices("GPU") else "CPU")


def plain_mirror(create: Callable[..., tf.Variable], **options: Any) -> tf.Variable:
    """Makes each replica's copy an ordinary variable, which the step keeps equal to the others.

    BatchNorm would otherwise ask for statistics that are averaged whenever they are read. That rounds
    differently on each device count, and would make every save a collective act of all hosts.
    """
    mirrored = {"synchronization": tf.VariableSynchronization.ON_WRITE, "aggregation": tf.VariableAggregation.NONE}
    return create(**options | mirrored)


def unused_gpu_advice() -> str | None:
    """For a run on the CPU: what keeps it from an NVIDIA GPU in this machine, if there is one."""
    if os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1"):
        return None
    if _driver_lists_gpu():
        return f"An NVIDIA GPU is present, but TensorFlow cannot use it. {_remedy(_tensorflow_complaint())}"
    if _bus_has_gpu():
        return (
            "An NVIDIA GPU is present, but no driver answers (nvidia-smi must work). Install one, on Ubuntu with: "
            "sudo ubuntu-drivers install. In Docker, add --gpus=all."
        )
    return None


def _tensorflow_complaint() -> str:
    """TensorFlow gives its reason only in its log, once, while it loads. So another process loads it."""
    command = [sys.executable, "-c", "import tensorflow as tf; tf.config.list_physical_devices()"]
    verbose = os.environ | {"TF_CPP_MIN_LOG_LEVEL": "0"}
    log = subprocess.run(command, env=verbose, capture_output=True, errors="replace", check=False).stderr
    found = re.search(r"\] (failed call to cuInit.*|Cannot dlopen some GPU libraries|Ignoring visible gpu.*)", log)
    return found[1] if found else ""


def _remedy(complaint: str) -> str:
    said = f"It says: {complaint.rstrip('.')}. " if complaint else ""
    if "cuInit" in complaint:
        return f"{said}Mend or upgrade the NVIDIA driver: this TensorFlow needs version 525 or later."
    if complaint.startswith("Ignoring"):
        return f"{said}Use a newer GPU."
    install = shlex.join([sys.executable, "-m", "pip", "install", f"tensorflow[and-cuda]=={tf.__version__}"])
    return f"{said}Install its CUDA libraries: {install}"


def _driver_lists_gpu() -> bool:
    try:
        listed = subprocess.run(["nvidia-smi", "-L"], capture_output=True, timeout=10, check=False)
    except (OSError, subprocess.TimeoutExpired):
        return False
    return listed.returncode == 0 and bool(listed.stdout.strip())


def _bus_has_gpu(bus: Path = Path("/sys/bus/pci/devices")) -> bool:
    try:
        return any(
            (device / "vendor").read_text().strip() == _NVIDIA_VENDOR
            and (device / "class").read_text().startswith(_DISPLAY_CLASS)
            for device in bus.iterdir()
        )
    except OSError:
        return False
