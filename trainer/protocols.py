"""What the trainer needs of a model and of its data."""

from collections.abc import Callable, Sequence
from typing import Protocol

import numpy as np
import tensorflow as tf

from ..base.errors import UserError
from ..classes.targets import Targets
from ..settings.train import TrainFlags

Batch = dict[str, tf.Tensor]
Values = dict[str, tf.Tensor]  # By tag, with a row for each example.
TOTAL_LOSS = "loss/total"
DESCRIPTORS = "descriptors"


class Task(Protocol):
    """A trackable model. Its values have one row per example, so only the trainer needs to know the batch."""

    @property
    def trainable_variables(self) -> Sequence[tf.Variable]: ...

    @property
    def losses(self) -> Sequence[tf.Tensor]:
        """Penalties on the weights."""

    def has_batch_loss(self, flags: TrainFlags) -> bool:
        """If so, its `batch_values(descriptors, labels)` gets the global batch's `DESCRIPTORS` of `training_values`.

        It gives values as that does, and the two losses add up. A masked example has the label -1.
        """

    def class_tables(self) -> Sequence[tf.Variable]:
        """The weights with a row for each class. If it has any, `train_on_rows` tells it what stands in for them."""

    def training_values(
        self, images: tf.Tensor, targets: Targets, seed: tf.Tensor, reported: tf.Tensor
    ) -> dict[str, tf.Tensor]:
        """Values by tag, `TOTAL_LOSS` among them. Vectors are logged as means; the rest goes to `summarize`.

        Values that only feed reports may be left zero unless `reported`.
        """

    def validation_values(self, images: tf.Tensor, targets: Targets) -> dict[str, tf.Tensor]:
        """Vectors, whose means are logged as validation/NAME. `loss` and `top1` must be there.

        The likeliest classes, if they are there as `predicted`, go into the tables of `eval`, with their
        probabilities if those are there as `confidence`. Under --multi_label, the matrix `logits` replaces `top1`.
        """

    def summarize(self, maps: dict[str, np.ndarray]) -> tuple[dict[str, float], dict[str, np.ndarray]]:
        """Scalars, and pictures with values from 0 to 1, by tag."""


class Objective(Protocol):
    """What a step minimises, if not the task's own loss."""

    def training_values(
        self, images: tf.Tensor, targets: Targets, seed: tf.Tensor, reported: tf.Tensor
    ) -> dict[str, tf.Tensor]: ...


class DevicePreprocessor(Protocol):
    def preprocess_on_device(self, batch: Batch) -> tuple[tf.Tensor, Targets]:
        """The device's part of preprocessing: from a micro-batch to float32 images and their targets."""


class Feed(DevicePreprocessor, Protocol):
    def find_bad_record(self, first_step: int, steps: int) -> str | None:
        """Names a record of these steps that cannot be used, if there is one."""

    def key_of(self, bad_record: Sequence[int]) -> str:
        """Identifies the record in a row of a batch's `bad_records`."""

    def explain(self, bad_record: Sequence[int]) -> str | None:
        """Names that record and its defect; None if it can be used after all."""


class TrainingFeed(Feed, Protocol):
    @property
    def value_range(self) -> np.ndarray:
        """The values of black and of white, by channel."""

    def batches(self, first_step: int, host: tf.distribute.InputContext) -> tf.data.Dataset:
        """Endless batches of `images`, `labels` and `seeds`, for each of the host's devices in turn.

        If bad records are masked, batches also have `mask` and `bad_records`, whose other rows start with -1.
        """


class ValidationFeed(Feed, Protocol):
    @property
    def steps(self) -> int: ...

    def batches(self, host: tf.distribute.InputContext) -> tf.data.Dataset:
        """`steps` batches for each device, with a `mask` that is false for padding."""


ShouldContinue = Callable[[], bool]  # Asked before each batch.
OnBadRecords = Callable[[Feed, np.ndarray], None]


class Scorer(Protocol):
    @property
    def steps(self) -> int: ...

    def run(self, should_continue: ShouldContinue, on_bad_records: OnBadRecords) -> dict[str, float] | None: ...

    def pictures(self) -> dict[str, np.ndarray]:
        """Of its last run, with values from 0 to 1."""


def take_bad_records(batch: Batch, strategy: tf.distribute.Strategy) -> tuple[Batch, tf.Tensor]:
    """Splits a distributed batch into what the devices need and this host's `bad_records`."""
    if "bad_records" not in batch:
        return batch, tf.zeros([0, 1], tf.int32)
    rows = tf.concat(strategy.experimental_local_results(batch["bad_records"]), axis=0)
    return {key: value for key, value in batch.items() if key != "bad_records"}, rows


def one_per_example(values: Values, examples: int, method: str) -> Values:
    """A scalar that is only logged holds for all. A mean loss would be divided by the batch size once more."""
    values = {
        tag: tf.fill([examples], value) if tag != TOTAL_LOSS and value.shape.rank == 0 else value
        for tag, value in values.items()
    }
    for tag in (TOTAL_LOSS, *values):
        shape = values[tag].shape if tag in values else tf.TensorShape([0])
        if not (shape if tag == TOTAL_LOSS else shape[:1]).is_compatible_with([examples]):
            raise UserError(
                f"The task's {method} must give one value for each of the {examples} examples, but gives "
                f"the shape {shape} as '{tag}'. Leave the mean or sum over the batch to evenstep."
            )
    return values
