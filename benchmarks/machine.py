"""Describes the machine. Run as a program, it is a contender that only multiplies large matrices."""

import dataclasses
import itertools
import os
import platform
import shutil
import subprocess
import sys
from pathlib import Path

from evenstep.base.runtime import load_tensorflow

from .racing import Contender
from .workloads import Workload

_SIDE, _PRODUCTS = 4096, 2
_GPU_FACTOR = 256
MATMUL = Contender("matmul", [sys.executable, "-m", "benchmarks.machine"])


def gpu_name() -> str:
    if not shutil.which("nvidia-smi") or os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1"):
        return ""
    listed = subprocess.run(["nvidia-smi", "--query-gpu=name", "--format=csv,noheader"], capture_output=True, text=True)
    return "" if listed.returncode else listed.stdout.partition("\n")[0]


def describe_machine() -> str:
    lines = Path("/proc/cpuinfo").read_text().splitlines()
    name = next((line.partition(":")[2].strip() for line in lines if line.startswith("model name")), platform.machine())
    flags = next((line.split() for line in lines if line.startswith("flags")), [])
    widest = [each for each in ("amx_tile", "avx512f", "avx2") if each in flags][:1]
    return ", ".join(filter(None, [name, *widest, f"{len(os.sched_getaffinity(0))} cores", gpu_name()]))


def sized_for_it(workload: Workload) -> Workload:
    """A GPU needs larger batches to be busy, and more steps to fill a turn."""
    if not gpu_name():
        return workload
    return dataclasses.replace(
        workload, batch_size=4 * workload.batch_size, steps_per_turn=20 * workload.steps_per_turn
    )


def products_per_turn() -> int:
    return _PRODUCTS * (_GPU_FACTOR if gpu_name() else 1)


def flops_per_turn() -> float:
    return 2.0 * _SIDE**3 * products_per_turn()


def main() -> None:
    load_tensorflow()
    import tensorflow as tf

    matrix, products = tf.random.normal([_SIDE, _SIDE]), products_per_turn()
    for turn in itertools.count(1):
        for _ in range(products):
            product = matrix @ matrix
        print("step", turn, float(product[0, 0]))


if __name__ == "__main__":
    main()
