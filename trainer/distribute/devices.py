"""Finds the devices of this machine."""

import os
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import tensorflow as tf

from ...base.console import counted
from ...base.errors import UsageError
from .cluster import Cluster

_NVIDIA_VENDOR = "0x10de"
_DISPLAY_CLASS = "0x03"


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


def one_machine(wanted: int) -> Cluster:
    device_type, count = claim_devices(wanted)
    reduction = tf.distribute.ReductionToOneDevice() if device_type == "CPU" else None
    devices = [f"/{device_type}:{number}" for number in range(count)]
    return Cluster(tf.distribute.MirroredStrategy(devices, reduction), device_type)


def unused_gpu_advice() -> str | None:
    """For a run on the CPU: what keeps it from an NVIDIA GPU in this machine, if there is one."""
    if os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1"):
        return None
    if _driver_lists_gpu():
        install = shlex.join([sys.executable, "-m", "pip", "install", f"tensorflow[and-cuda]=={tf.__version__}"])
        return f"An NVIDIA GPU is present, but TensorFlow cannot use it. Install its CUDA libraries: {install}"
    if _bus_has_gpu():
        return (
            "An NVIDIA GPU is present, but no driver answers (nvidia-smi must work). Install one, on Ubuntu with: "
            "sudo ubuntu-drivers install. In Docker, add --gpus=all."
        )
    return None


def _driver_lists_gpu() -> bool:
    if not shutil.which("nvidia-smi"):
        return False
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
