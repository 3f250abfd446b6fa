"""Imports TensorFlow, with the choices that can only be made before it loads."""

import contextlib
import csv
import gc
import importlib
import logging
import os
import platform
import sys
import warnings
from collections.abc import Iterator, MutableMapping
from pathlib import Path

from absl import flags as absl_flags
from absl import logging as absl_logging

from .parallel import usable_cores

_LOG_LEVEL, _FATAL_ONLY = "TF_CPP_MIN_LOG_LEVEL", 3
_LOGGERS = ("tensorflow", "absl", "huggingface_hub", "matplotlib", "tf2onnx", "tifffile")
_LARGEST_CELL = 2**24  # One of Google Landmarks' list names thousands of images.


def load_tensorflow() -> None:
    """Loads it and silences its logs, unless the user asks for them by absl's flags or TF_CPP_MIN_LOG_LEVEL."""
    is_asked = any(absl_flags.FLAGS[name].present for name in ("verbosity", "logger_levels"))
    level = min(max(-absl_logging.get_verbosity(), 0), _FATAL_ONLY) if is_asked else _FATAL_ONLY
    quiet = os.environ.setdefault(_LOG_LEVEL, str(level)) == str(_FATAL_ONLY)
    if "tensorflow" not in sys.modules:
        prefer_onednn(os.environ, platform.machine(), _processor_features())
        # TensorFlow imports a Keras at once. We need tf_keras anyway, and Keras 3 would add seconds.
        os.environ.setdefault("TF_USE_LEGACY_KERAS", "1")
        # Otherwise each file opened in a bucket fetches a block of 64 MiB, however little of it is read.
        os.environ.setdefault("GCS_READ_CACHE_BLOCK_SIZE_MB", "0")
        if usable_cores() == 1:  # With a single thread for all ops, a step's time would count as waiting for input.
            os.environ.setdefault("TF_NUM_INTEROP_THREADS", "2")
        with hidden_stderr() if quiet else contextlib.nullcontext():
            importlib.import_module("tensorflow").config.list_physical_devices()  # Probing for CUDA complains too.
    _take_gpu_memory_as_needed()
    if quiet:
        from .tf_internals import set_cpp_log_level

        set_cpp_log_level(_FATAL_ONLY)
        for name in _LOGGERS:
            logging.getLogger(name).setLevel(logging.CRITICAL)


@contextlib.contextmanager
def reading_users_files() -> Iterator[None]:
    """Pillow's warnings concern metadata, and name no file."""
    limit = csv.field_size_limit(max(_LARGEST_CELL, csv.field_size_limit()))
    try:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", module=r"PIL\.")
            yield
    finally:
        csv.field_size_limit(limit)


@contextlib.contextmanager
def borrowing_tensorflow() -> Iterator[None]:
    """Loads it within someone else's program, and puts the logging and TensorFlow's global switches back."""
    levels = {name: logging.getLogger(name).level for name in _LOGGERS}
    handlers, was_chosen = list(logging.root.handlers), _LOG_LEVEL in os.environ
    load_tensorflow()
    import tensorflow as tf

    from . import tf_internals

    was_exact, used_tf32 = (
        tf_internals.is_op_determinism_enabled(),
        tf.config.experimental.tensor_float_32_execution_enabled(),
    )
    try:
        yield
    finally:
        tf.config.experimental.enable_tensor_float_32_execution(used_tf32)
        if not was_exact:
            tf_internals.disable_op_determinism()
        logging.root.handlers[:] = handlers  # absl adds one when it first logs.
        for name, level in levels.items():
            logging.getLogger(name).setLevel(level)
        if not was_chosen:
            del os.environ[_LOG_LEVEL]
            tf_internals.set_cpp_log_level(0)


def _take_gpu_memory_as_needed() -> None:
    """TensorFlow would reserve nearly all of every GPU, also beside a running training."""
    import tensorflow as tf

    with contextlib.suppress(RuntimeError, ValueError):  # The program has started or divided its GPUs already.
        for gpu in tf.config.list_physical_devices("GPU"):
            tf.config.experimental.set_memory_growth(gpu, True)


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
