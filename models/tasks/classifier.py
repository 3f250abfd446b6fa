"""The task `classify`: a backbone, the mean over its last feature map, and one linear layer."""

import tensorflow as tf
from tf_keras import initializers, layers

from ...classes.targets import Targets
from ...settings.model import ClassifierFlags
from ...settings.train import TrainFlags, TrainSettings
from ..backbones.backbone import Backbone, deepest, dropout
from .losses import cross_entropy, divergence, exact_matches, hits, sigmoid_cross_entropy, sigmoid_divergence, tempered
from .task import CLASSES, Task


class Classifier(Task):
    FLAGS = ClassifierFlags
    MULTI_LABEL = True
    IMITATES = CLASSES

    @classmethod
    def title(cls, flags: TrainFlags) -> str:
        return "classifier" if cls is Classifier else flags.task

    def __init__(self, backbone: Backbone, settings: TrainSettings) -> None:
        super().__init__(name="classifier")
        self.settings = settings
        self._run_backbone = backbone.run
        is_sigmoid = settings.loss == "sigmoid" or settings.multi_label
        self._loss = sigmoid_cross_entropy if is_sigmoid else cross_entropy
        self._divergence = sigmoid_divergence if is_sigmoid else divergence
        self._activation = tf.sigmoid if is_sigmoid else tf.nn.softmax
        self.backbone = backbone.make()
        self.head = layers.Dense(
            settings.num_classes,
            kernel_initializer="zeros" if settings.zero_head else "glorot_uniform",
            bias_initializer=initializers.Constant(settings.head_bias),
            dtype="float32",
            name="head",
        )

    def call(self, images: tf.Tensor, training: bool = False, seed: tf.Tensor | None = None) -> tf.Tensor:
        features = self.features(images, training, seed)
        return self.head(dropout(features, self.settings.dropout_rate, seed if training else None, "dropout"))

    def features(self, images: tf.Tensor, training: bool = False, seed: tf.Tensor | None = None) -> tf.Tensor:
        return tf.reduce_mean(deepest(self._run_backbone(self.backbone, images, training, seed)), axis=[1, 2])

    def probabilities(self, images: tf.Tensor) -> tf.Tensor:
        return self.probabilities_of(self(images))

    def probabilities_of(self, logits: tf.Tensor) -> tf.Tensor:
        return self._activation(self.calibrated(logits))

    def training_values(
        self, images: tf.Tensor, targets: Targets, seed: tf.Tensor, reported: tf.Tensor
    ) -> dict[str, tf.Tensor]:
        logits = self(images, training=True, seed=seed)
        loss = self._loss(logits, targets, self.settings.label_smoothing)
        return {"loss/total": loss, "loss/crossentropy": loss} | self._accuracy(logits, targets)

    def imitation_values(
        self, images: tf.Tensor, targets: Targets, seed: tf.Tensor, reported: tf.Tensor, taught: tf.Tensor
    ) -> dict[str, tf.Tensor]:
        """The labels only feed the reports."""
        logits = self(images, training=True, seed=seed)
        loss = self._divergence(logits, taught)
        losses = {"loss/total": loss, "loss/distillation": loss, "loss/crossentropy": self._loss(logits, targets)}
        return losses | self._accuracy(logits, targets)

    def _accuracy(self, logits: tf.Tensor, targets: Targets) -> dict[str, tf.Tensor]:
        if self.settings.multi_label:
            return {"train_accuracy/exact_match": exact_matches(logits, targets)}
        return {"train_accuracy/top1": hits(logits, targets.strongest())}

    def validation_values(self, images: tf.Tensor, targets: Targets) -> dict[str, tf.Tensor]:
        logits = self(images, training=False)
        values = {
            "loss": self._loss(logits, targets),
            "confidence": self._confidence(self.calibrated(logits)),
            "tempered": tempered(logits, self._confidence),
        }
        if self.settings.multi_label:
            return values | {"exact_match": exact_matches(logits, targets), "logits": self.calibrated(logits)}
        answers = {"predicted": tf.argmax(logits, 1, tf.int32)}
        return values | {"top1": hits(logits, targets), "top5": hits(logits, targets, 5)} | answers

    def _confidence(self, logits: tf.Tensor) -> tf.Tensor:
        """The probability of the answer, which with several labels is that very set of classes."""
        if self.settings.multi_label:
            return tf.reduce_prod(tf.sigmoid(tf.abs(logits)), axis=-1)
        return tf.reduce_max(self._activation(logits), axis=-1)
