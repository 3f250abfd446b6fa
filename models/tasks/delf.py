"""The task `delf`: DELF, or with `delg_global_features` DELG. Attribute names are the DELF trainer's keys."""

import functools
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf
from tf_keras import layers

from ...base.errors import UsageError
from ...classes.targets import Targets
from ...settings.export import BOTH
from ...settings.model import DelfFlags
from ...settings.options import Values
from ...settings.resolution import usual_images_per_class
from ...settings.train import TrainFlags, TrainSettings
from ..backbones import garden
from ..backbones.backbone import LOCAL_FEATURES, POOLED, Backbone, FeatureMaps, deepest
from ..weight_names import class_head_of, named_weights
from . import delf_heads
from .losses import cross_entropy, hits, tempered
from .pair_losses import PAIR_LOSSES, Pairs
from .task import DESCRIPTORS, Descriptors, Task


class DelfOutputs(NamedTuple):
    maps: FeatureMaps
    global_descriptors: tf.Tensor
    local_descriptors: tf.Tensor
    attention: tf.Tensor
    reconstruction_error: tf.Tensor  # Per example; zero without the autoencoder.
    class_scores: tf.Tensor | None  # DELF's logits, or DELG's cosines. A pair loss has none.
    attention_logits: tf.Tensor


class Delf(Task):
    FLAGS = DelfFlags
    EXPORT_KIND = BOTH
    IMITATES = DESCRIPTORS

    @classmethod
    def title(cls, flags: TrainFlags) -> str:
        return "DELG" if flags.delg_global_features else "DELF"

    @classmethod
    def has_batch_loss(cls, flags: TrainFlags) -> bool:
        return flags.descriptor_loss in PAIR_LOSSES

    @classmethod
    def has_classifier(cls, flags: TrainFlags) -> bool:
        return not cls.has_batch_loss(flags)

    @classmethod
    def backbone_defaults(cls, backbone: str) -> dict[str, Any]:
        return garden.options_for_new_run(backbone)  # GeM needs a map that is not pooled yet.

    @classmethod
    def derived_settings(cls, flags: TrainFlags, backbone: Backbone) -> Values:
        name, channels = flags.backbone, flags.local_feature_map_channels
        if backbone.local_channels is None:
            raise UsageError(f"--backbone={name} has no local features for --task=delf. Add --task=classify.")
        if channels not in (0, backbone.local_channels):
            width = f"has {backbone.local_channels} channels" if backbone.local_channels else "sets its own width"
            raise UsageError(
                f"--local_feature_map_channels={channels}, but block3 of {name} {width}. Leave the flag out."
            )
        derived = {"local_feature_map_channels": backbone.local_channels}
        if cls.has_batch_loss(flags):
            derived["images_per_class"] = flags.images_per_class or usual_images_per_class(flags)
        return derived | ({"delg_global_features": True} if cls.has_batch_loss(flags) or flags.sub_centers > 1 else {})

    def __init__(self, backbone: Backbone, settings: TrainSettings) -> None:
        super().__init__(name="delf")
        self._settings = settings
        self._run_backbone = backbone.run
        self.backbone = backbone.make()
        self.attention = delf_heads.Attention(name="attention")
        self._is_sampled = settings.class_sample_rate < 1
        self.train_on_rows({})
        class_layer = functools.partial(
            delf_heads.ClassRows if self._is_sampled else layers.Dense, settings.num_classes, dtype="float32"
        )
        self.attn_classification = class_layer(name="attn_classification")
        if settings.use_autoencoder:
            self.autoencoder = delf_heads.Autoencoder(settings.autoencoder_dimensions, backbone.local_is_signed)
        if settings.delg_global_features:
            self._add_delg_head(settings)
        else:
            self.desc_classification = class_layer(name="desc_classification")

    def _add_delg_head(self, settings: TrainSettings) -> None:
        width = settings.delg_embedding_layer_dim
        # On the backbone, because that is where the DELF trainer's checkpoints have it.
        self.backbone.embedding_layer = layers.Dense(
            width, kernel_initializer=settings.delg_whitening_init, dtype="float32", name="embedding_layer"
        )
        if self.has_batch_loss(settings):
            return
        shape = [width, *[settings.sub_centers] * (settings.sub_centers > 1), settings.num_classes]
        if self._is_sampled:
            self.transposed_cosine_weights = tf.Variable(lambda: delf_heads.glorot(shape[::-1]), name="cosine_weights")
        else:
            self.cosine_weights = tf.Variable(lambda: delf_heads.glorot(shape), name="cosine_weights")
        self.scale_factor = tf.Variable(settings.delg_scale_factor_init, trainable=False, name="scale_factor")

    def call(self, images: tf.Tensor, training: bool = False, seed: tf.Tensor | None = None) -> DelfOutputs:
        maps = self._run_backbone(self.backbone, images, training, seed)
        if LOCAL_FEATURES not in maps:
            raise UsageError(f"The backbone returns no '{LOCAL_FEATURES}' map, which DELF needs. Add --task=classify.")
        global_descriptors, class_scores = self._global_head(maps, training)
        if self._settings.block3_strides:
            # DELF feeds the thinned map to block4 at stride 1. That equals the full map at stride 2.
            maps = maps | {LOCAL_FEATURES: maps[LOCAL_FEATURES][:, ::2, ::2]}
        # The local losses must not shape the backbone: that would spoil the global descriptor.
        local = tf.stop_gradient(tf.cast(maps[LOCAL_FEATURES], tf.float32))
        attention = self.attention(local, training=training)
        descriptors, rebuilt = self.autoencoder(local) if self._settings.use_autoencoder else (local, local)
        error = tf.reduce_mean(tf.square(rebuilt - local), axis=[1, 2, 3])
        attention_logits = self._classified(
            self.attn_classification, delf_heads.attention_pool(rebuilt, attention), training
        )
        return DelfOutputs(maps, global_descriptors, descriptors, attention, error, class_scores, attention_logits)

    def class_tables(self) -> list[tf.Variable]:
        return [each for name, each in named_weights(self).items() if self._is_sampled and class_head_of(name)]

    def train_on_rows(self, drawn: Mapping[int, tf.Variable]) -> None:
        """By the id of each class table. They go past Keras's tracking, which would put them into checkpoints."""
        object.__setattr__(self, "_drawn", drawn)

    def describe_images(self, images: tf.Tensor) -> Descriptors:
        outputs = self(images)
        return Descriptors(outputs.global_descriptors, outputs.local_descriptors, outputs.attention)

    def probabilities(self, images: tf.Tensor) -> tf.Tensor:
        return tf.nn.softmax(self.calibrated(self._logits(self(images))))

    def training_values(
        self, images: tf.Tensor, targets: Targets, seed: tf.Tensor, reported: tf.Tensor
    ) -> dict[str, tf.Tensor]:
        return self._training_values(self(images, training=True, seed=seed), targets, reported)

    def imitation_values(
        self, images: tf.Tensor, targets: Targets, seed: tf.Tensor, reported: tf.Tensor, taught: tf.Tensor
    ) -> dict[str, tf.Tensor]:
        """The teacher shapes the descriptor in ArcFace's place, or beside a pair loss. Labels still train the heads."""
        outputs = self(images, training=True, seed=seed)
        scores = self._cosines(tf.stop_gradient(outputs.global_descriptors), training=True)
        values = self._training_values(outputs._replace(class_scores=scores), targets, reported)
        distance = tf.reduce_sum(tf.square(tf.nn.l2_normalize(outputs.global_descriptors, axis=-1) - taught), axis=-1)
        return values | {"loss/distillation": distance, "loss/total": values["loss/total"] + distance}

    def batch_values(self, descriptors: tf.Tensor, labels: tf.Tensor) -> dict[str, tf.Tensor]:
        pairs, name = Pairs.of(descriptors, labels), self._settings.descriptor_loss
        loss = PAIR_LOSSES[name](pairs)
        return {"loss/total": loss, f"loss/desc/{name}": loss, "train_accuracy/desc": pairs.nearest_is_positive()}

    def _training_values(self, outputs: DelfOutputs, targets: Targets, reported: tf.Tensor) -> dict[str, tf.Tensor]:
        if outputs.class_scores is None:
            values = {"descriptors": outputs.global_descriptors}
        else:
            values = self._class_values(outputs, targets)
        return {
            **values,
            **self._local_losses(
                outputs, targets, self._settings.label_smoothing, values.get("loss/desc/crossentropy", 0.0)
            ),
            "train_accuracy/attn": hits(outputs.attention_logits, targets.strongest()),
            "attention": outputs.attention,
            **_sparsity(outputs.maps, reported),
        }

    def _class_values(self, outputs: DelfOutputs, targets: Targets) -> dict[str, tf.Tensor]:
        smoothing, strongest = self._settings.label_smoothing, targets.strongest()
        # A mixed image has a loss for each of its classes, with the margin on that class alone.
        parts = [Targets.of(classes) for classes in tf.unstack(targets.classes, axis=1)]
        logits = [self._logits(outputs, part) for part in parts]
        losses = tf.stack([cross_entropy(*each, smoothing) for each in zip(logits, parts, strict=True)], axis=1)
        return {
            "loss/desc/crossentropy": tf.reduce_sum(losses * targets.weights, axis=1),
            "train_accuracy/desc": hits(logits[0] if len(parts) == 1 else self._logits(outputs, strongest), strongest),
        }

    def validation_values(self, images: tf.Tensor, targets: Targets) -> dict[str, tf.Tensor]:
        outputs = self(images, training=False)
        logits = self._logits(outputs)
        top1 = hits(logits, targets)
        return {
            "loss": self._local_losses(outputs, targets, 0.0, cross_entropy(logits, targets))["loss/total"],
            "top1": top1,
            "top5": hits(logits, targets, 5),
            "predicted": tf.argmax(logits, 1, tf.int32),
            "confidence": _confidence(self.calibrated(logits)),
            "tempered": tempered(logits, _confidence),
            "desc": top1,
            "attn": hits(outputs.attention_logits, targets),
        }

    def summarize(self, maps: dict[str, np.ndarray]) -> tuple[dict[str, float], dict[str, np.ndarray]]:
        scores = maps["attention"]
        scalars = {"attention/max": scores.max(), "attention/min": scores.min(), "attention/mean": scores.mean()}
        scalars |= {f"attention/percent_{percent}": np.percentile(scores, percent) for percent in (25, 50, 75)}
        if hasattr(self, "scale_factor"):
            scalars["desc/scale_factor"] = self.scale_factor.numpy()
        return scalars, {"batch_attention": scores / (scores.max() + 1e-3)}

    def _global_head(self, maps: FeatureMaps, training: bool) -> tuple[tf.Tensor, tf.Tensor | None]:
        features = deepest(maps)
        if self._settings.delg_global_features:
            pooled = (
                features[:, 0, 0] if POOLED in maps else delf_heads.gem_pool(features, self._settings.delg_gem_power)
            )
            descriptors = self.backbone.embedding_layer(pooled)
            return descriptors, self._cosines(descriptors, training)
        descriptors = tf.reduce_mean(features, axis=[1, 2])
        return descriptors, self._classified(self.desc_classification, descriptors, training)

    def _cosines(self, descriptors: tf.Tensor, training: bool) -> tf.Tensor | None:
        if self.has_batch_loss(self._settings):
            return None
        if self._is_sampled:
            return delf_heads.cosines_with_rows(descriptors, self._rows_of(training)(self.transposed_cosine_weights))
        return delf_heads.cosines(descriptors, self.cosine_weights)

    def _classified(self, layer: layers.Layer, features: tf.Tensor, training: bool) -> tf.Tensor:
        return layer(features, rows_of=self._rows_of(training)) if self._is_sampled else layer(features)

    def _rows_of(self, training: bool) -> Callable[[tf.Variable], tf.Variable]:
        return lambda table: vars(self)["_drawn"].get(id(table), table) if training else table

    def _logits(self, outputs: DelfOutputs, with_margin_on: Targets | None = None) -> tf.Tensor:
        scores, margin = outputs.class_scores, self._settings.delg_arcface_margin
        if not self._settings.delg_global_features:
            return scores
        if with_margin_on and margin:
            scores = delf_heads.with_arcface_margin(scores, with_margin_on.classes[:, 0], margin)
        return self.scale_factor * scores

    def _local_losses(
        self, outputs: DelfOutputs, targets: Targets, smoothing: float, descriptor: tf.Tensor
    ) -> dict[str, tf.Tensor]:
        """And the total, with the loss of the global `descriptor`."""
        settings = self._settings
        attention = cross_entropy(outputs.attention_logits, targets, smoothing)
        total = descriptor + settings.attention_loss_weight * attention
        losses = {"loss/attn/crossentropy": attention}
        if settings.use_autoencoder:
            losses["loss/recon/mse"] = outputs.reconstruction_error
            total += settings.reconstruction_loss_weight * outputs.reconstruction_error
        return losses | {"loss/total": total}


def _confidence(logits: tf.Tensor) -> tf.Tensor:
    return tf.reduce_max(tf.nn.softmax(logits), axis=-1)


def _sparsity(maps: FeatureMaps, reported: tf.Tensor) -> dict[str, tf.Tensor]:
    """The share of zeros in each map. It reads every activation again, so other steps skip it."""
    detached = [tf.stop_gradient(features) for features in maps.values()]

    def measure() -> list[tf.Tensor]:
        return [tf.reduce_mean(tf.cast(tf.equal(features, 0), tf.float32), axis=[1, 2, 3]) for features in detached]

    def skip() -> list[tf.Tensor]:
        return [tf.zeros(features.shape[:1]) for features in detached]

    shares = measure() if tf.get_static_value(reported) else tf.cond(reported, measure, skip)
    return {f"sparsity/{name}": share for name, share in zip(maps, shares, strict=True)}
