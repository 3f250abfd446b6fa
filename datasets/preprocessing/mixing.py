"""MixUp (Zhang et al., 2018) and CutMix (Yun et al., 2019), within a micro-batch."""

import dataclasses

import tensorflow as tf

from ...classes.targets import Targets
from ...settings.train import TrainFlags
from ..ops.masks import box_anywhere
from ..ops.op import Chance, per_image, size_of


def training_targets(labels: tf.Tensor) -> Targets:
    """Only a multi-label run trains on a row of labels for each image."""
    return Targets.all_of(labels) if labels.shape.rank == 2 else Targets.of(labels)


@dataclasses.dataclass(frozen=True)
class Mixing:
    """If both alphas are set, each image gets MixUp or CutMix with equal probability."""

    mixup_alpha: float
    cutmix_alpha: float
    per_step: bool = False  # One share for the whole batch, as in big_vision and timm.
    partner_distance: int = 1  # Large enough to skip the copies of the same example.

    @classmethod
    def for_run(cls, settings: TrainFlags) -> "Mixing | None":
        alphas = (settings.mixup_alpha, settings.cutmix_alpha)
        return cls(*alphas, settings.mix_per_step, settings.augment_repeats) if any(alphas) else None

    def draw_shares(self, seed: tf.Tensor) -> tf.Tensor:
        """For one image, how much of it each method would keep. On the host, since XLA has no Beta sampler."""
        chance = Chance(seed[tf.newaxis], "mix")

        def beta(name: str, alpha: float) -> tf.Tensor:
            if not alpha:
                return tf.constant(1.0)
            gammas = tf.random.stateless_gamma([2], chance.host_seed(name), alpha, dtype=tf.float64)
            return tf.cast(gammas[0] / tf.reduce_sum(gammas), tf.float32)

        blended = beta("mixup", self.mixup_alpha)
        return tf.stack([tf.maximum(blended, 1 - blended), beta("cutmix", self.cutmix_alpha)])

    def __call__(
        self,
        images: tf.Tensor,
        labels: tf.Tensor,
        seeds: tf.Tensor,
        shares: tf.Tensor,
        is_valid: tf.Tensor | None = None,
    ) -> tuple[tf.Tensor, Targets]:
        """Takes float images. One whose partner is a masked record stays as it is."""
        chance = Chance(seeds, "mix")
        if is_valid is not None:
            shares = tf.where(self._partners(is_valid)[:, tf.newaxis], shares, 1.0)
        cuts = chance.happens("cuts", 0.5 if self.mixup_alpha and self.cutmix_alpha else float(bool(self.cutmix_alpha)))
        weights = tf.where(cuts, 1.0, shares[:, 0])
        own = per_image(weights)
        if self.cutmix_alpha:
            side = tf.where(cuts, tf.sqrt(1 - shares[:, 1]), 0.0)
            box = tf.cast(
                box_anywhere(images, chance, *(tf.cast(side * n, tf.int32) for n in size_of(images))), tf.float32
            )
            # The label follows the box as the border clips it.
            own, weights = own - box, weights - tf.reduce_mean(box, axis=[1, 2, 3])
        return own * images + (1 - own) * self._partners(images), self._mixed(training_targets(labels), weights)

    def _mixed(self, targets: Targets, shares: tf.Tensor) -> Targets:
        own = shares[:, tf.newaxis]
        return Targets(
            tf.concat([targets.classes, self._partners(targets.classes)], axis=1),
            tf.concat([own * targets.weights, (1 - own) * self._partners(targets.weights)], axis=1),
        )

    def _partners(self, values: tf.Tensor) -> tf.Tensor:
        return tf.concat([values[-self.partner_distance :], values[: -self.partner_distance]], axis=0)
