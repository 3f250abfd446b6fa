"""Imports TensorFlow, with the choices that can only be made before it loads."""

import contextlib
import ctypes
import gc
import logging
import os
import platform
import sys
from collections.abc import Iterator, MutableMapping
from pathlib import Path


def load_tensorflow() -> None:
    """Loads it quietly, unless the user asks for its logs by setting TF_CPP_MIN_LOG_LEVEL."""
    if "tensorflow" in sys.modules:
        return
    prefer_onednn(os.environ, platform.machine(), _processor_features())
    # TensorFlow imports a Keras at once. We need tf_keras anyway, and Keras 3 would add seconds.
    os.environ.setdefault("TF_USE_LEGACY_KERAS", "1")
    if "TF_CPP_MIN_LOG_LEVEL" not in os.environ:
        os.environ["TF_CPP_MIN_LOG_LEVEL"] = "3"
    quiet = os.environ["TF_CPP_MIN_LOG_LEVEL"] == "3"
    with hidden_stderr() if quiet else contextlib.nullcontext():
        import tensorflow as tf

        tf.config.list_physical_devices()  # Probing for CUDA complains too.
    if quiet:
        _silence_abseil(tf.sysconfig.get_lib())
        tf.get_logger().setLevel(logging.CRITICAL)
        logging.getLogger("absl").setLevel(logging.CRITICAL)


def collect_garbage_seldom() -> None:
    """Importing and tracing make millions of objects that stay, and each full collection would walk through them."""
    gc.set_threshold(200_000, 20, 20)


def prefer_onednn(environment: MutableMapping[str, str], machine: str, features: set[str]) -> None:
    """TensorFlow turns oneDNN on only for recent Intel processors, but it wins on any with AVX2.

    A rule, not a timing: the kernels round differently, so reruns must choose alike.
    """
    if machine == "x86_64" and "avx2" in features:
        environment.setdefault("TF_ENABLE_ONEDNN_OPTS", "1")


def computes_bfloat16() -> bool:
    """Whether this processor has instructions for it. Others emulate it, slowly."""
    return bool(_processor_features() & {"amx_bf16", "avx512_bf16", "bf16"})


def _silence_abseil(library_folder: str) -> None:
    """TensorFlow 2.20 logs through Abseil without applying TF_CPP_MIN_LOG_LEVEL, and Python has no switch for it."""
    fatal_only = 3
    with contextlib.suppress(OSError, AttributeError):  # Another build: put up with its messages.
        library = ctypes.CDLL(os.path.join(library_folder, "libtensorflow_framework.so.2"))
        library["_ZN4absl12lts_2025012714SetMinLogLevelENS0_18LogSeverityAtLeastE"](fatal_only)


def _processor_features() -> set[str]:
    try:
        return set(Path("/proc/cpuinfo").read_text().split())
    except OSError:
        return set()


@contextlib.contextmanager
def hidden_stderr() -> Iterator[None]:
    """Some of TensorFlow's C++ messages precede its own log settings, so close the descriptor on them."""
    sys.stderr.flush()
    original = os.dup(2)
    try:
        with open(os.devnull, "wb") as nowhere:
            os.dup2(nowhere.fileno(), 2)
        yield
    finally:
        sys.stderr.flush()
        os.dup2(original, 2)
        os.close(original)
