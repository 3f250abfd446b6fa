"""A preprocessing string, checked and divided between the input pipeline and the device."""

import copy
import functools
import re
from collections.abc import Callable, Collection, Sequence

import numpy as np
import tensorflow as tf

from ...base import randomness
from ...base.console import counted
from ...base.errors import UsageError, reason
from ...settings.train import TrainFlags
from ..images.in_graph.reading import as_record
from ..ops.op import Chance
from ..ops.registry import SIZING_OPS
from .op_strings import Place, Step, parse_string


class Preprocessing:
    """Calling it runs the host's ops on one encoded image; `preprocess_on_device` runs the others on a batch.

    The host runs everything up to the last op on single images. Without `on_device`, it also runs the later ops for as
    long as the pixels are uint8. In both cases uint8 is what is sent to the device.
    """

    def __init__(self, text: str, flag: str, image_size: int, on_device: bool = False) -> None:
        self._steps, self._claims = parse_string(text, flag)
        if not self._steps:
            raise UsageError(f"--{flag} names no op. The shortest string is decode|resize({{image_size}}).")
        specs = _trace(self._steps)
        sized = 1 + max(number for number, step in enumerate(self._steps) if step.op.single)
        _check_size(specs[-1], self._steps[sized - 1].place, image_size)
        floats = [number for number in range(sized, len(specs)) if specs[number].dtype != tf.uint8]
        first_on_device = sized if on_device else min(floats, default=len(specs))
        decoded = _decoding_length([step.name for step in self._steps], specs)
        self._decoding, self._sizing = self._steps[:decoded], self._steps[decoded:sized]
        self._on_device = self._steps[first_on_device:]
        self._augment = functools.partial(_apply, self._steps[sized:first_on_device])
        if any(step.op.is_heavy for step in self._steps[sized:first_on_device]):
            self._augment = tf.function(self._augment, autograph=False, jit_compile=True)
        self._sent_spec = specs[first_on_device - 1]
        self.channels = specs[-1].shape[-1]
        self._convert: Callable[[tf.Tensor], tf.Tensor] = lambda encoded: encoded

    def converting(self, white_level: float) -> "Preprocessing":
        """The same, for images that must first be turned, laid over white or scaled."""
        other = copy.copy(self)
        other._convert = functools.partial(as_record, white_level=white_level)
        return other

    @functools.cached_property
    def value_range(self) -> np.ndarray:
        """The values that black and white end up with, a row each, by channel."""
        return self._range_after(self._steps)

    def __call__(self, encoded: tf.Tensor, seed: tf.Tensor) -> tf.Tensor:
        return self.augment(self.decode(encoded, seed), seed)

    def decode(self, encoded: tf.Tensor, seed: tf.Tensor) -> tf.Tensor:
        """The first op, and the resizes and crops that follow it until the image has a fixed size."""
        return _apply(self._decoding, self._convert(encoded)[tf.newaxis], seed[tf.newaxis])[0]

    def augment(self, image: tf.Tensor, seed: tf.Tensor) -> tf.Tensor:
        """The rest of the host's part."""
        seeds = seed[tf.newaxis]
        return self._augment(_apply(self._sizing, image[tf.newaxis], seeds), seeds)[0]

    def preprocess_on_device(self, images: tf.Tensor, seeds: tf.Tensor) -> tf.Tensor:
        return tf.cast(_apply(self._on_device, images, seeds), tf.float32)

    def blank(self) -> tf.Tensor:
        """A grey image from the host, to stand in for one that cannot be read."""
        return self._from_host(tf.constant(0.5))

    def noise(self, seed: tf.Tensor) -> tf.Tensor:
        return self._from_host(randomness.uniform(seed, "noise", self._sent_spec.shape[1:]))

    def check_claims(self, num_classes: int, label_keys: Collection[str]) -> None:
        for claim, place in self._claims:
            if claim.classes not in (None, num_classes):
                raise place.error(f"the data has {num_classes} classes. Mend the depth, or leave the op out.")
            if claim.label_key not in (None, "label", "labels", *label_keys):
                raise place.error(f"the labels come from '{min(label_keys)}'. To change that, add --label_key.")

    def require_input(self, normalisation: str, channels: int) -> None:
        """Refuses to feed pretrained weights anything but what they were trained on."""
        if self.channels != channels:
            raise self._steps[0].place.error(f"the pretrained weights expect {counted(channels, 'channel')}.")
        expected = Preprocessing(f"decode({channels})|resize(1)|{normalisation}", "value_range", 1).value_range
        if not np.allclose(self.value_range, expected, rtol=0, atol=np.ptp(expected) / 200):
            place = next((step for step in self._steps if step.op.normalises), self._steps[-1]).place
            raise place.error(
                f"the pretrained weights expect {normalisation or 'pixels from 0 to 255'}. "
                "End the string with |{value_range}, which stands for that, and normalise in no other way."
            )

    def _from_host(self, brightness: tf.Tensor) -> tf.Tensor:
        black, white = self._range_after(self._steps[: len(self._steps) - len(self._on_device)])
        values = (1 - brightness) * black + brightness * white
        return tf.cast(tf.broadcast_to(values, self._sent_spec.shape[1:]), self._sent_spec.dtype)

    def _range_after(self, steps: Sequence[Step]) -> np.ndarray:
        with tf.init_scope():
            ends = tf.broadcast_to(tf.constant([0, 255], tf.uint8)[:, None, None, None], [2, 1, 1, self.channels])
            scaled = _apply([step for step in steps if step.op.normalises], ends, tf.zeros([2, 3], tf.int32))
            return scaled.numpy().reshape(2, -1).astype(np.float32)


def preprocessing_pair(
    settings: TrainFlags, on_device: bool = False, is_new: bool = True
) -> tuple[Preprocessing, Preprocessing]:
    """The preprocessing for training and for validation."""
    for_validation = Preprocessing(settings.pp_eval, "pp_eval", settings.image_size, on_device)
    for_training = Preprocessing(settings.pp_train, "pp_train", settings.image_size, on_device)
    if for_training.channels != for_validation.channels:
        raise UsageError(
            f"--pp_train gives {for_training.channels} channels and --pp_eval {for_validation.channels}. "
            "Decode alike in both."
        )
    if is_new and not np.allclose(for_training.value_range, for_validation.value_range, atol=0.02):
        ranges = [
            f"from {each.value_range.min():.3g} to {each.value_range.max():.3g}"
            for each in (for_training, for_validation)
        ]
        raise UsageError(f"--pp_train gives values {ranges[0]}, but --pp_eval {ranges[1]}. Normalise alike in both.")
    return for_training, for_validation


def describe_failure(error: tf.errors.OpError) -> str:
    """Completes "The record ..."."""
    if match := re.search(r"assertion failed: \[(.*?)\]", error.message):
        return f"does not fit the preprocessing string: {match[1]}"
    return f"cannot be read as an image ({reason(error)})"


def _apply(steps: Sequence[Step], images: tf.Tensor, seeds: tf.Tensor) -> tf.Tensor:
    for _, op, stream_name, _ in steps:
        chance = Chance(seeds, stream_name)
        images = op.apply(images[0], chance)[tf.newaxis] if op.single else op.apply(images, chance)
    return images


def _trace(steps: Sequence[Step]) -> list[tf.TensorSpec]:
    """What each step gives for a batch of one. Tracing finds wrong orders and sizes without any data."""
    specs = [tf.TensorSpec([1], tf.string)]
    for step in steps:
        if step.op.decodes != (step is steps[0]):
            raise step.place.error("the first op, and no other, must decode the image.")
        if step.op.needs_bytes and specs[-1].dtype != tf.uint8:
            remedy = "Normalise only once" if step.op.normalises else "Move it before the op that normalises"
            raise step.place.error(f"this op needs pixels from 0 to 255, but they are normalised by now. {remedy}.")
        try:
            traced = tf.function(functools.partial(_apply, [step]), autograph=False)
            result = traced.get_concrete_function(specs[-1], tf.TensorSpec([1, 3], tf.int32)).structured_outputs
            specs.append(tf.TensorSpec(result.shape.merge_with([1, None, None, None]), result.dtype))
        except Exception as error:  # A plugin's op may raise anything.
            raise step.place.error(f"{reason(error)}.") from None
    return specs[1:]


def _decoding_length(names: Sequence[str], specs: Sequence[tf.TensorSpec]) -> int:
    length = 1
    while length < len(names) and names[length] in SIZING_OPS and not specs[length - 1].shape.is_fully_defined():
        length += 1
    return length


def _check_size(spec: tf.TensorSpec, place: Place, image_size: int) -> None:
    _, height, width, _ = spec.shape
    if (height, width) != (image_size, image_size):
        given = f"{height} x {width} images" if height and width else "images of any size"
        raise place.error(
            f"it gives {given}, but --image_size is {image_size}. "
            "Make the two agree; in the string, {image_size} stands for the flag's value."
        )
