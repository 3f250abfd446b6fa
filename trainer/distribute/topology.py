"""Learns from TF_CONFIG or Slurm which processes make up a run, and which of them this is."""

import dataclasses
import json
import os
import re

import tensorflow as tf

from ...base.errors import UserError
from . import slurm

_JOBS = ("chief", "worker")
_ALIASES = {"master": "chief"}  # TFJob allows both; TensorFlow's strategies know only the second.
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
    if tasks := slurm.task_addresses():
        addresses, place = tasks
        workers = [Worker("worker", index, address) for index, address in enumerate(addresses)]
        return Topology(workers, workers[place])
    return None


def is_evaluator() -> bool:
    try:
        return json.loads(os.environ["TF_CONFIG"])["task"]["type"] == "evaluator"
    except (ValueError, KeyError, TypeError):  # `find_topology` explains a bad one.
        return False


def _from_tf_config(text: str) -> Topology:
    try:
        config = json.loads(text)
        cluster, job, index = config["cluster"], config["task"]["type"], int(config["task"]["index"])
        workers = _workers_in(cluster)
        me = next((each for each in workers if (each.job, each.index) == (_ALIASES.get(job, job), index)), None)
        if me is None:
            raise ValueError(f"its cluster has no {job} {index}")
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        problem = f"it lacks {error}" if isinstance(error, KeyError) else error
        raise UserError(f"TF_CONFIG cannot be used: {problem}. It should look like {_EXAMPLE}") from None
    return Topology(workers, me)


def _workers_in(cluster: dict[str, list[str]]) -> list[Worker]:
    """Leaves out evaluators, since the workers validate together."""
    if others := sorted(set(cluster).difference(_JOBS, _ALIASES, ["evaluator"])):
        raise ValueError(f"evenstep has no use for the job '{others[0]}'")
    workers = [
        Worker(job, index, address)
        for job in _JOBS
        for name, addresses in cluster.items()
        if _ALIASES.get(name, name) == job
        for index, address in enumerate(addresses)
    ]
    addresses = [worker.address for worker in workers]
    if not all(re.fullmatch(r".+:\d+", address) for address in addresses) or len(set(addresses)) < len(workers):
        raise ValueError("each worker needs a host:port of its own")
    if sum(worker.job == "chief" for worker in workers) > 1:
        raise ValueError("there can be only one chief or master")
    return workers
