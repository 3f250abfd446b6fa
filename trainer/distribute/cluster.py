"""The devices of a run, and the little that their processes must tell each other."""

import contextlib
import dataclasses
import zlib
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from ...base.errors import UserError


@dataclasses.dataclass
class Cluster:
    """As driven by one process. `trainer.workers` extends it to one process per host."""

    strategy: tf.distribute.Strategy
    device_type: str
    hosts: int = 1
    is_chief: bool = True

    @property
    def replicas(self) -> int:
        return self.strategy.num_replicas_in_sync

    def compiles(self, jit_compile: bool | None) -> bool:
        """Whether to wrap forward and backward in XLA. On a CPU it slows convolutions; a TPU compiles all anyway."""
        return self.device_type != "TPU" and (self.device_type == "GPU" if jit_compile is None else jit_compile)

    def augments_on_device(self, augment_on: str) -> bool:
        """A CPU is quicker on one image at a time, and a TPU is slow to gather single pixels."""
        return self.device_type == "GPU" if augment_on == "auto" else augment_on == "device"

    def first_replica(self, values: Any) -> Any:
        """One copy of values on which all replicas agree."""
        return self.strategy.experimental_local_results(values)[0]

    def exchange(self, numbers: Sequence[int]) -> np.ndarray:
        """The numbers of every process, a row each. All processes must call it at the same point."""
        return np.array([numbers], np.int64)

    @contextlib.contextmanager
    def together(self, work: str) -> Iterator[None]:
        """No process leaves the block before all have finished it, and a fault in one stops them all."""
        try:
            yield
        except UserError:
            self.exchange([True])
            raise
        if failed := np.flatnonzero(self.exchange([False])).tolist():
            raise UserError(f"Worker {failed[0]} of {self.hosts} could not {work}. Its own output says why.")

    def require_agreement(self, facts: Mapping[str, object]) -> None:
        """Workers that differ would hang, or train on a muddle."""
        checksums = self.exchange([zlib.crc32(repr(fact).encode()) for fact in facts.values()])
        differing = (checksums != checksums[0]).any(axis=0)
        if mine := [
            f"{name} (here: {fact})" for (name, fact), bad in zip(facts.items(), differing, strict=True) if bad
        ]:
            raise UserError(
                f"The workers differ in {', '.join(mine)}. "
                "Give all the same flags and the same data, and a --logdir that all of them can read."
            )
