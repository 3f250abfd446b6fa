"""The devices of a run, and the little that their processes must tell each other."""

import contextlib
import dataclasses
import secrets
import zlib
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from ...base.errors import UserError
from ...base.files.storage import is_local
from ...base.tf_internals import untuned_device_iterators
from ...settings.train import TrainFlags


@dataclasses.dataclass
class Cluster:
    """As driven by one process. `workers` extends it to one process per host."""

    strategy: tf.distribute.Strategy
    device_type: str
    hosts: int = 1
    is_chief: bool = True

    def __post_init__(self) -> None:
        self._gather = tf.function(self._gather_as_matrix, autograph=False)

    @property
    def replicas(self) -> int:
        return self.strategy.num_replicas_in_sync

    def compiles(self, flags: TrainFlags) -> bool:
        """Whether to compile the step with XLA. On a CPU it slows convolutions; a TPU compiles all anyway."""
        wanted = self.device_type == "GPU" if flags.jit_compile is None else flags.jit_compile
        return wanted and self.device_type != "TPU" and not flags.debug

    def augments_on_device(self, flags: TrainFlags) -> bool:
        """A CPU is quicker on one image at a time, a TPU is slow to gather pixels, and a GPU needs XLA for uint8."""
        by_default = self.device_type == "GPU" and self.compiles(flags)
        return by_default if flags.augment_on == "auto" else flags.augment_on == "device"

    def saves_in_background(self, flags: TrainFlags) -> bool:
        """That takes a copy of the state. A CPU gains from it only if it waits for a bucket; a TPU's hosts write."""
        return self.device_type == "GPU" or (self.device_type == "CPU" and not is_local(flags.logdir))

    def iterate(self, batches: tf.distribute.DistributedDataset) -> tf.distribute.DistributedIterator:
        """Accelerators keep TensorFlow's own way, since the other has not been tried on one."""
        with untuned_device_iterators() if self.device_type == "CPU" else contextlib.nullcontext():
            return iter(batches)

    def first_replica(self, values: Any) -> Any:
        """One copy of values on which all replicas agree."""
        return self.strategy.experimental_local_results(values)[0]

    def gather(self, values: Mapping[str, Any]) -> dict[str, np.ndarray]:
        """The rows of all replicas, by one collective in a traced function. An eager one would trace at each call."""
        specs = {tag: self.first_replica(values[tag]) for tag in sorted(values)}
        widths = [spec.shape[1:].num_elements() for spec in specs.values()]
        columns = np.split(self._gather([values[tag] for tag in specs]).numpy(), np.cumsum(widths)[:-1], axis=1)
        return {
            tag: part.reshape(len(part), *spec.shape[1:]).astype(spec.dtype.as_numpy_dtype)
            for (tag, spec), part in zip(specs.items(), columns, strict=True)
        }

    def _gather_as_matrix(self, values: list[Any]) -> tf.Tensor:
        def side_by_side(own: list[tf.Tensor]) -> tf.Tensor:
            return tf.concat([tf.reshape(tf.cast(each, tf.float32), [each.shape[0], -1]) for each in own], axis=1)

        return self.strategy.gather(self.strategy.run(side_by_side, args=(values,)), axis=0)

    def exchange(self, numbers: Sequence[int] | np.ndarray) -> np.ndarray:
        """The numbers of every process, a row each. All processes must call it at the same point."""
        return np.array([numbers], np.int64)

    def from_chief(self, content: bytes) -> bytes:
        """The chief's content, on every process. All processes must call it at the same point."""
        size = self.exchange([len(content) * self.is_chief]).max()
        words = np.frombuffer((content * self.is_chief).ljust(size // 8 * 8 + 8, b"\0"), np.int64)
        return self.exchange(words).sum(axis=0).tobytes()[:size]

    def place_among_processes(self) -> tuple[int, int]:
        """This one's row in what `exchange` gives, and their number. All processes must call it at the same point."""
        tokens = self.exchange([token := secrets.randbits(62)])[:, 0].tolist()
        return tokens.index(token), len(tokens)

    def leave(self) -> None:
        """The last call of every process, after which it may exit."""

    @contextlib.contextmanager
    def together(self, work: str) -> Iterator[None]:
        """No process leaves the block before all have finished it, and an error in one stops them all."""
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
