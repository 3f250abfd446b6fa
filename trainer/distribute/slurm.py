"""Learns from Slurm's variables whether this process is one of several tasks, and where each of them listens."""

import os
import re
from pathlib import Path

from ...base.errors import UserError
from ...base.tf_internals import expand_hostlist

_FIRST_PORT, _PORT_BLOCKS, _PORTS_PER_BLOCK = 20_000, 600, 16
_BLOCKS_PER_STEP = 233  # Prime to 600, and large, so that a job's next step does not take the next job's block.


def task_addresses() -> tuple[list[str], int] | None:
    """The address of each task, node by node, and the place of this one. None if this process is alone."""
    if os.environ.get("SLURM_STEP_NUM_TASKS", "1") == "1":  # Only srun sets it.
        return None
    try:
        counts = _tasks_per_node()
        if _is_under_pty_shell() or _is_under_batch_script(counts):
            return None
        hosts, port = expand_hostlist(os.environ["SLURM_STEP_NODELIST"]), _first_port()
        if len(hosts) != len(counts):
            raise ValueError("SLURM_STEP_NODELIST and SLURM_STEP_TASKS_PER_NODE differ in length")
        addresses = [
            f"{host}:{port + task}" for host, count in zip(hosts, counts, strict=True) for task in range(count)
        ]
        return addresses, _own_place(counts)
    except (KeyError, ValueError) as error:
        problem = f"it lacks {error}" if isinstance(error, KeyError) else error
        raise UserError(
            f"Slurm's environment cannot be used ({problem}). Start evenstep with srun, or set TF_CONFIG."
        ) from None


def _tasks_per_node() -> list[int]:
    """Slurm writes 2, 2, 2, 1 as `2(x3),1`."""
    runs = re.findall(r"(\d+)(?:\(x(\d+)\))?", os.environ["SLURM_STEP_TASKS_PER_NODE"])
    return [int(tasks) for tasks, nodes in runs for _ in range(int(nodes or 1))]


def _is_under_pty_shell() -> bool:
    """Tasks started from the shell of `srun --pty` inherit SLURM_PTY_PORT too, but not its terminal."""
    if "SLURM_PTY_PORT" not in os.environ or os.environ.get("SLURM_TASK_PID") == str(os.getpid()):
        return False
    try:
        os.close(os.open(os.ctermid(), os.O_RDONLY))  # Unlike isatty, this holds under nohup and in a pipe.
    except OSError:
        return False
    return True


def _is_under_batch_script(counts: list[int]) -> bool:
    """A batch script inherits the variables of the step that submitted it, but for SLURM_GTIDS and SLURM_TASK_PID."""
    if os.environ.get("SLURM_GTIDS") == "0" and os.environ.get("SLURM_NODEID") == "0" and counts[:1] > [1]:
        return True
    try:
        return b"/slurm_script\0" in Path("/proc", os.environ["SLURM_TASK_PID"], "cmdline").read_bytes()
    except (KeyError, OSError):
        return False


def _first_port() -> int:
    """Ports follow the job and the step, so that several of either can share a node."""
    job, step = (int(os.environ.get(name, "0")) for name in ("SLURM_JOB_ID", "SLURM_STEP_ID"))
    return _FIRST_PORT + (job + step * _BLOCKS_PER_STEP) % _PORT_BLOCKS * _PORTS_PER_BLOCK


def _own_place(counts: list[int]) -> int:
    """SLURM_PROCID is only the fallback: it counts node by node under --distribution=block alone."""
    if "SLURM_NODEID" in os.environ:
        place = sum(counts[: int(os.environ["SLURM_NODEID"])]) + int(os.environ["SLURM_LOCALID"])
    else:
        place = int(os.environ["SLURM_PROCID"])
    if not 0 <= place < sum(counts):
        raise ValueError(f"its step has no task {place}")
    return place
