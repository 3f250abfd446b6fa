"""The flags of `train` that describe the model, and those of each built-in task."""

import dataclasses
import math

from ..base.calls import parse_options
from ..base.files.paths import absolute
from . import forms
from .options import (
    ANNOUNCED,
    FACTOR,
    FIXED,
    FRACTION,
    FREE,
    NOT_NEGATIVE,
    POSITIVE,
    WIDTH,
    Bound,
    option,
    up_to,
)

_FINITE = Bound("a finite number", lambda _: True)
_ANGLE = Bound("an angle from 0 to pi, in radians", lambda value: 0 <= value < math.pi)
_DELG = ("delg_global_features", True)


@dataclasses.dataclass(frozen=True)
class ModelFlags:
    HEADING = "Model"

    plugin: tuple[str, ...] = option(
        (),
        "A Python file that adds ops, backbones or tasks; or none.",
        FREE,
        is_repeatable=True,
        anchor=forms.plugin_paths,
    )
    task: str = option("delf", "delf for retrieval features, classify, or a plugin's.", from_weights=True)
    backbone: str = option(
        "resnet50",
        "resnet18 to resnet152, resnet_tiny, convnet, mlp, garden:NAME, or such as vit_s16, convnext_tiny, "
        "mobilenet_v3_small and efficientnet_b0.",
    )
    backbone_options: str = option(
        "",
        "Such as variant=torchvision, or pool=token,positions=learned for a ViT.",
        validate=parse_options,
        options_for="backbone",
    )
    init_from: str = option(
        "",
        "Weights to start from: hf:OWNER/NAME, a logdir, a file or a prefix.",
        FREE,
        is_path=True,
        excludes="imagenet_checkpoint",
        anchor=forms.anchored_weights,
    )
    imagenet_checkpoint: str = option(
        "", "Keras's ResNet-50 .h5 file to start from.", FREE, is_path=True, excludes="init_from", anchor=absolute
    )
    freeze: str = option(
        "", "Weights that do not train: backbone, or a regular expression.", validate=forms.check_regular_expression
    )
    task_options: str = option(
        "",
        "Arguments for a plugin's task, such as gamma=2.",
        validate=parse_options,
        options_for="task",
        from_weights=True,
    )
    drop_path: float = option(
        0.0, "Stochastic depth: how often an example skips the deepest residual branch.", ANNOUNCED, FRACTION
    )
    teacher: str = option(
        "",
        "Distil from this model, which may be whatever --init_from takes; or none.",
        FREE,
        is_path=True,
        anchor=forms.anchored_teacher,
    )

    @property
    def weight_source(self) -> str:
        return self.init_from or self.imagenet_checkpoint


@dataclasses.dataclass(frozen=True)
class ClassifierFlags:
    HEADING = "For --task=classify"

    loss: str = option(
        "softmax", "A classifier's loss.", choices=("softmax", "sigmoid"), from_weights=True, overrides_weights=True
    )
    zero_head: bool = option(False, "Start a classifier's last kernel at zero.")
    fit_head: bool = option(False, "Before the first step, fit a new head on the features of the frozen backbone.")
    head_bias: float = option(
        0.0, "Initial value of a classifier's last bias. Multi-label: by the labels' frequency.", FIXED, _FINITE
    )
    dropout_rate: float = option(0.0, "Dropout before a classifier's last layer.", ANNOUNCED, FRACTION)
    multi_label: bool = option(
        False,
        "Answer yes or no for each class. Records built with --label_separator turn it on.",
        from_weights=True,
        overrides_weights=True,
    )


@dataclasses.dataclass(frozen=True)
class DelfFlags:
    HEADING = "For --task=delf"

    block3_strides: bool = option(
        True,
        "Take local features from every second row and column of block3.",
        from_weights=True,
        overrides_weights=True,
    )
    use_autoencoder: bool = option(
        True, "Learn to compress the local features.", from_weights=True, overrides_weights=True
    )
    autoencoder_dimensions: int = option(
        128, "Width of the compressed local features.", FIXED, WIDTH, from_weights=True, overrides_weights=True
    )
    local_feature_map_channels: int = option(
        0, "Channels of block3. Default: the backbone's.", FIXED, WIDTH, overrides_weights=True
    )
    attention_loss_weight: float = option(1.0, "Weight of the attention loss.", ANNOUNCED, NOT_NEGATIVE)
    reconstruction_loss_weight: float = option(10.0, "Weight of the autoencoder's loss.", ANNOUNCED, NOT_NEGATIVE)
    delg_global_features: bool = option(
        False, "Train DELG: GeM, whitening and ArcFace as the global head.", from_weights=True, overrides_weights=True
    )
    delg_gem_power: float = option(
        3.0,
        "Power of generalised-mean pooling.",
        FIXED,
        POSITIVE,
        from_weights=True,
        overrides_weights=True,
        needs=_DELG,
    )
    delg_embedding_layer_dim: int = option(
        2048, "Width of the global descriptor.", FIXED, WIDTH, from_weights=True, overrides_weights=True, needs=_DELG
    )
    delg_whitening_init: str = option(
        "glorot_uniform", "Initialiser of the whitening.", choices=("glorot_uniform", "orthogonal"), needs=_DELG
    )
    delg_scale_factor_init: float = option(
        45.25, "Scale of the cosine logits.", FIXED, POSITIVE, from_weights=True, needs=_DELG
    )
    delg_arcface_margin: float = option(0.1, "ArcFace margin, in radians.", FIXED, _ANGLE, needs=_DELG)
    descriptor_loss: str = option(
        "arcface",
        "DELG's loss. The pair losses compare all photos of the global batch, and train no classifier.",
        choices=("arcface", "multi_similarity", "supcon"),
        from_weights=True,
    )
    sub_centers: int = option(
        1,
        "ArcFace's centres for each class, of which the nearest counts. 3 suits noisy labels.",
        FIXED,
        up_to(64),
        from_weights=True,
        needs=("descriptor_loss", "arcface"),
    )
    class_sample_rate: float = option(
        1.0, "Share of the classes that each step's softmax sees and trains, for very many classes.", FIXED, FACTOR
    )
