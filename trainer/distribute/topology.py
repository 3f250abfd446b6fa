"""Learns from TF_CONFIG or Slurm which processes make up a run, and which of them this is."""

import dataclasses
import json
import os
import re

import tensorflow as tf

from ...base.errors import UserError
from ...base.tf_internals import expand_hostlist

_JOBS = ("chief", "worker")
_EXAMPLE = '{"cluster": {"worker": ["host0:2222", "host1:2222"]}, "task": {"type": "worker", "index": 0}}'


@dataclasses.dataclass(frozen=True)
class Worker:
    job: str
    index: int
    address: str

    def __str__(self) -> str:
        return f"{self.job} {self.index} ({self.address})"


@dataclasses.dataclass(frozen=True)
class Topology:
    workers: list[Worker]  # The first is the chief.
    me: Worker

    def cluster_spec(self) -> tf.train.ClusterSpec:
        jobs = {worker.job for worker in self.workers}
        return tf.train.ClusterSpec({job: [each.address for each in self.workers if each.job == job] for job in jobs})


def find_topology() -> Topology | None:
    if os.environ.get("TF_CONFIG", "").strip() not in ("", "{}"):
        return _from_tf_config(os.environ["TF_CONFIG"])
    # Only srun sets this; a batch script or a shell inside an allocation is one process.
    if os.environ.get("SLURM_STEP_NUM_TASKS", "1") != "1":
        return _from_slurm()
    return None


def _from_tf_config(text: str) -> Topology:
    try:
        config = json.loads(text)
        jobs, task = config["cluster"], (config["task"]["type"], int(config["task"]["index"]))
        if others := sorted(set(jobs).difference(_JOBS)):
            raise ValueError(f"evenstep has no use for the job '{others[0]}'")
        workers = [Worker(job, index, address) for job in _JOBS for index, address in enumerate(jobs.get(job, []))]
        addresses = [worker.address for worker in workers]
        if not all(re.fullmatch(r".+:\d+", address) for address in addresses) or len(set(addresses)) < len(workers):
            raise ValueError("each worker needs a host:port of its own")
        if len(jobs.get("chief", [])) > 1:
            raise ValueError("there can be only one chief")
        me = next((worker for worker in workers if (worker.job, worker.index) == task), None)
        if me is None:
            raise ValueError(f"its cluster has no {task[0]} {task[1]}")
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        problem = f"it lacks {error}" if isinstance(error, KeyError) else error
        raise UserError(f"TF_CONFIG cannot be used: {problem}. It should look like {_EXAMPLE}") from None
    return Topology(workers, me)


def _from_slurm() -> Topology:
    try:
        # Ports follow the job, so that two jobs can share a node.
        port_base = 20_000 + int(os.environ.get("SLURM_JOB_ID", "0")) % 600 * 16
        # The resolver cannot count zero GPUs, and Slurm has bound them already: let it deal out imaginary ones.
        resolver = tf.distribute.cluster_resolver.SlurmClusterResolver(
            port_base=port_base,
            gpus_per_node=int(os.environ["SLURM_STEP_NUM_TASKS"]),
            gpus_per_task=1,
            auto_set_gpu=False,
        )
        # It sorts hosts as text, which puts node10 before node9; ranks follow Slurm's own order.
        hosts = expand_hostlist(os.environ["SLURM_STEP_NODELIST"])
        addresses = sorted(
            resolver.cluster_spec().job_tasks("worker"), key=lambda each: hosts.index(each.split(":")[0])
        )
        workers = [Worker("worker", index, address) for index, address in enumerate(addresses)]
        return Topology(workers, workers[int(os.environ["SLURM_PROCID"])])
    except (RuntimeError, ValueError, IndexError) as error:
        raise UserError(
            f"Slurm's environment cannot be used ({error}). Start evenstep with srun, or set TF_CONFIG."
        ) from None
