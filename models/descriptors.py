"""Global and local descriptors of a photo of any size, over a pyramid of scales, as DELF's exported models give."""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import tensorflow as tf

from ..base.errors import UserError
from .backbones.backbone import Backbone

GLOBAL_SCALES = (0.70710677, 1.0, 1.4142135)
LOCAL_SCALES = (0.25, 0.35355338, 0.5, *GLOBAL_SCALES, 2.0)
MAX_SIDE, MAX_FEATURES = 1024, 1000
_HALF_BOX = 145.0  # ResNet-50's receptive field, which DELF's boxes have. Their centres are what matters.
_PROBE_SIDES = (256, 768)
Outputs = dict[str, tf.Tensor]


class Extractor:
    """`normalise` takes a batch of uint8 RGB images to what the model was trained on."""

    def __init__(self, task: Any, backbone: Backbone, normalise: Callable[[tf.Tensor], tf.Tensor]) -> None:
        if backbone.has_one_size:
            raise UserError("This backbone takes images of one size only, so it cannot describe photos. Train another.")
        self._task, self._backbone, self._normalise = task, backbone, normalise
        self._channels = normalise(tf.zeros([1, 1, 1, 3], tf.uint8)).shape[-1]
        self._traced = tf.function(task.describe_images, autograph=False)

    def global_descriptors(self, image: tf.Tensor, scales: tf.Tensor) -> tf.Tensor:
        """One for each scale."""
        images = self._normalise(image[tf.newaxis])
        return tf.map_fn(
            lambda scale: self._at_scale(images, scale).global_descriptors[0], scales, parallel_iterations=1
        )

    def pooled_descriptors(self, batch: tf.Tensor, scales: Sequence[float], has_loops: bool = True) -> tf.Tensor:
        """For photos of one size. A loop over the scales is quicker to trace, but can take twice the time in ONNX."""
        images = self._normalise(batch)

        def at(scale: tf.Tensor | float) -> tf.Tensor:
            return tf.nn.l2_normalize(tf.cast(self._at_scale(images, scale).global_descriptors, tf.float32), axis=-1)

        if not has_loops:
            return tf.nn.l2_normalize(tf.add_n([at(scale) for scale in scales]), axis=-1)
        each = tf.map_fn(at, tf.constant(scales, tf.float32), parallel_iterations=1)
        return tf.nn.l2_normalize(tf.reduce_sum(each, axis=0), axis=-1)

    @functools.cached_property
    def width(self) -> int | None:
        return self._shapes(None).global_descriptors.shape[-1]

    def local_features(
        self, image: tf.Tensor, scales: tf.Tensor, most: tf.Tensor | int, threshold: tf.Tensor | float, iou: float = 1
    ) -> Outputs:
        """DELF's outputs, with `global_descriptors` for every scale, and the `threshold` that was applied.

        Attention has no fixed scale, and DELF's usual thresholds lie far above that of most models. If no cell reaches
        the threshold, the median replaces it, so that there are always features.
        """
        _ = self.stride  # It fails, with the reason, for a backbone without local features.
        cells = self._all_cells(self._normalise(image[tf.newaxis]), scales)
        global_descriptors, scores = cells.pop("global_descriptors"), cells["scores"][:, 0]
        median = tf.math.top_k(scores, (tf.size(scores) + 1) // 2).values[-1]
        threshold = tf.where(tf.reduce_max(scores) >= threshold, threshold, median)
        passing = tf.where(scores >= threshold)[:, 0]
        if iou < 1:
            kept = tf.image.non_max_suppression(
                tf.gather(cells["boxes"], passing), tf.gather(scores, passing), most, iou
            )
        else:
            kept = tf.math.top_k(tf.gather(scores, passing), tf.minimum(most, tf.size(passing))).indices
        chosen = {name: tf.gather(values, tf.gather(passing, kept)) for name, values in cells.items()}
        return chosen | {"threshold": threshold, "global_descriptors": global_descriptors}

    @functools.cached_property
    def stride(self) -> int:
        """Pixels between neighbouring local features, from the shapes alone."""
        small, large = (self._shapes(side).attention for side in _PROBE_SIDES)
        if small is None:
            raise UserError("This backbone has no local features. Use its global descriptor alone.")
        return round((_PROBE_SIDES[1] - _PROBE_SIDES[0]) / (large.shape[1] - small.shape[1]))

    def _shapes(self, side: int | None) -> Any:
        # A fixed size needs a new tf.function: the shared one would reuse its trace for unknown sizes.
        traced = self._traced if side is None else tf.function(self._traced.python_function, autograph=False)
        return traced.get_concrete_function(tf.TensorSpec([1, side, side, self._channels])).structured_outputs

    def _at_scale(self, images: tf.Tensor, scale: tf.Tensor | float) -> Any:
        size = tf.cast(tf.round(tf.cast(tf.shape(images)[1:3], tf.float32) * scale), tf.int32)
        return self._traced(tf.image.resize(images, tf.maximum(size, self._backbone.min_image_size)))

    def _all_cells(self, images: tf.Tensor, scales: tf.Tensor) -> Outputs:
        def add_scale(number: tf.Tensor, rows: dict[str, tf.TensorArray]) -> tuple[tf.Tensor, dict[str, Any]]:
            cells = self._cells(images, scales[number])
            return number + 1, {name: rows[name].write(number, cells[name]) for name in rows}

        names = ("boxes", "features", "scales", "scores", "global_descriptors")
        empty = {name: tf.TensorArray(tf.float32, tf.size(scales), infer_shape=False) for name in names}
        _, rows = tf.while_loop(
            lambda number, _: number < tf.size(scales), add_scale, (0, empty), parallel_iterations=1
        )
        probe = self._shapes(None)
        widths: Any = ([4], probe.local_descriptors.shape[-1:], [], [1], probe.global_descriptors.shape[-1:])
        return {name: tf.reshape(rows[name].concat(), [-1, *width]) for name, width in zip(names, widths, strict=True)}

    def _cells(self, images: tf.Tensor, scale: tf.Tensor) -> Outputs:
        found = self._at_scale(images, scale)
        sides = tf.unstack(tf.shape(found.attention)[1:3])
        grid = tf.reshape(tf.stack(tf.meshgrid(*map(tf.range, sides), indexing="ij"), axis=-1), [-1, 2])
        centres = tf.cast(grid * self.stride, tf.float32) + self._backbone.first_centre
        return {
            "boxes": tf.concat([centres - _HALF_BOX, centres + _HALF_BOX], axis=1) / scale,
            "features": tf.reshape(found.local_descriptors, [math.prod(sides), -1]),
            "scales": tf.fill([math.prod(sides)], 1 / scale),
            "scores": tf.reshape(found.attention, [-1, 1]),
            "global_descriptors": found.global_descriptors,
        }
