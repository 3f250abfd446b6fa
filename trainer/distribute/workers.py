"""One process per host, joined by MultiWorkerMirroredStrategy. No worker waits for ever on one that is gone."""

import contextlib
import dataclasses
import os
import threading
import time
from collections.abc import Iterator, Mapping, Sequence

import numpy as np
import tensorflow as tf

from ...base.console import counted, say
from ...base.errors import Diverged, UsageError, UserError, listing, reason
from ...base.signals import stopping_at_once
from ...base.tf_internals import abort_collectives, disable_peer_checks, peer_answers
from ...settings.train import TrainFlags
from .cluster import Cluster
from .devices import claim_devices
from .topology import Topology, Worker

SILENCE_SECONDS = 30.0
RESTART_ADVICE = "Its own output may say why. Start all workers again to go on from the newest checkpoint."
_PROBE_SECONDS = 3.0


@dataclasses.dataclass
class WorkerCluster(Cluster):
    peers: Sequence[Worker] = ()

    def __post_init__(self) -> None:
        super().__post_init__()
        self._exchange = tf.function(self._gather_over_replicas, autograph=False)

    def exchange(self, numbers: Sequence[int] | np.ndarray) -> np.ndarray:
        return self._exchange(tf.constant(np.array([numbers], np.int64))).numpy()[:: self.replicas // self.hosts]

    def leave(self) -> None:
        """A worker that simply exited could take its part of the last collective with it, before a peer has it.

        This one can suffer the same, but a peer that has left it shows that all have reached it.
        """
        done = threading.Event()

        def give_up_when_alone() -> None:
            while not done.wait(0.2):
                if not all(map(answers, self.peers)):
                    return abort_collectives()

        watcher = threading.Thread(target=give_up_when_alone, daemon=True)
        watcher.start()
        with contextlib.suppress(tf.errors.OpError):
            self.exchange([0])
        done.set()
        watcher.join()

    def _gather_over_replicas(self, row: tf.Tensor) -> tf.Tensor:
        return self.strategy.gather(self.strategy.run(tf.identity, args=(row,)), axis=0)


@contextlib.contextmanager
def joined(topology: Topology, settings: TrainFlags) -> Iterator[Cluster]:
    """Must precede TensorFlow's first op."""
    device_type, count = claim_devices(settings.num_devices)
    if device_type == "CPU" and count > 1:
        raise UsageError("A worker without GPUs is one device. Drop --num_devices, and start more workers instead.")
    strategy = _start_server(topology, gpus=count if device_type == "GPU" else 0)
    peers = [worker for worker in topology.workers if worker != topology.me]
    cluster = WorkerCluster(strategy, device_type, len(topology.workers), topology.me == topology.workers[0], peers)
    with stopping_at_once():  # Again, since starting a server can replace the handler of SIGTERM.
        say(f"This is {topology.me}, waiting for {counted(len(peers), 'other')}.")
        wait_for(peers, settings.worker_timeout)
        with watching(peers, min(settings.worker_timeout, SILENCE_SECONDS)):
            try:
                yield cluster
                cluster.leave()
            except Diverged:  # All workers see that at the same step.
                cluster.leave()
                raise
            except tf.errors.OpError as error:
                gone = ", ".join(str(peer) for peer in peers if not answers(peer))
                problem = f"Lost {gone}" if gone else f"A step failed on one of the workers ({reason(error)})"
                raise UserError(f"{problem}. {RESTART_ADVICE}") from None


def _start_server(topology: Topology, gpus: int) -> tf.distribute.Strategy:
    me = topology.me
    resolver = tf.distribute.cluster_resolver.SimpleClusterResolver(
        topology.cluster_spec(), task_type=me.job, task_id=me.index, num_accelerators={"GPU": gpus}
    )
    # Left to choose, TensorFlow sends gradients between hosts by gRPC, also from GPUs.
    ways = tf.distribute.experimental.CommunicationImplementation
    options = tf.distribute.experimental.CommunicationOptions(implementation=ways.NCCL if gpus else ways.AUTO)
    disable_peer_checks()
    os.environ["no_grpc_proxy"] = without_proxy(os.environ, topology.workers)  # noqa: SIM112
    try:
        return tf.distribute.MultiWorkerMirroredStrategy(resolver, options)
    except tf.errors.OpError as error:
        raise UserError(f"Cannot listen as {me}: {reason(error)}. Is that port in use?") from None


def without_proxy(environment: Mapping[str, str], workers: Sequence[Worker]) -> str:
    """gRPC obeys https_proxy, also between workers. Its own list of exceptions takes the place of no_proxy."""
    others = environment.get("no_grpc_proxy", environment.get("no_proxy", "")).split(",")
    hosts = (each.address.rpartition(":")[0].strip("[]") for each in workers)
    return ",".join(dict.fromkeys(filter(None, (*others, *hosts))))


def answers(peer: Worker) -> bool:
    return peer_answers(f"/job:{peer.job}/replica:0/task:{peer.index}", _PROBE_SECONDS)


def wait_for(peers: list[Worker], seconds: float) -> None:
    deadline = time.monotonic() + seconds
    while peers := [peer for peer in peers if not answers(peer)]:
        if time.monotonic() > deadline:
            raise UserError(
                f"These workers did not arrive within {seconds:g} s. Check that they were started and that their "
                f"ports can be reached, or raise --worker_timeout:{listing([str(peer) for peer in peers])}"
            )
        time.sleep(0.2)


@contextlib.contextmanager
def watching(peers: list[Worker], seconds: float) -> Iterator[None]:
    """Ends this process if a peer stays silent for `seconds`."""
    finished = threading.Event()

    def watch(peer: Worker) -> None:
        last_heard = time.monotonic()
        while not finished.wait(1):
            if answers(peer):
                last_heard = time.monotonic()
            elif time.monotonic() - last_heard > seconds and not finished.is_set():
                say(f"Error: {peer} has not answered for {seconds:g} s. {RESTART_ADVICE}")
                os._exit(UserError.exit_status)  # The main thread may be stuck in C++. All writes survive a kill.

    threads = [threading.Thread(target=watch, args=(peer,), daemon=True) for peer in peers]
    for thread in threads:
        thread.start()
    try:
        yield
    finally:
        finished.set()
        for thread in threads:
            thread.join()
