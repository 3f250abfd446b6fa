"""The settings of `train`."""

import dataclasses
import math
import re

from base.faults import FlagFault
from settings.options import (
    BATCH,
    CLASSES,
    DEVICES,
    FRACTION,
    IMAGE_SIDE,
    NOT_NEGATIVE,
    OFFSET,
    POSITIVE,
    SEED,
    STEPS,
    STEPS_OR_NONE,
    WIDTH,
    Bound,
    OnResume,
    Patterns,
    option,
)

FORGOTTEN, FREE, ANNOUNCED, FIXED = OnResume.FORGOTTEN, OnResume.FREE, OnResume.ANNOUNCED, OnResume.FIXED

LANDMARK_CLASSES = {"gld_v1": 14_951, "gld_v2": 203_094, "gld_v2_clean": 81_313}
STRATEGIES = ("auto", "mirrored", "multi_worker", "tpu")
PRECISIONS = ("float32", "mixed_bfloat16", "mixed_float16")
PLACES = ("auto", "host", "device")
OPTIMIZERS = ("sgd", "adamw", "lamb", "lars")
SCHEDULES = ("linear", "cosine", "constant", "step")
DELF_VALUE_RANGE = "value_range(-1, 1, 0, 256)"  # Mapping 0..256 to -1..1 is its (x - 128) / 128.
_FINITE = Bound("a finite number", lambda _: True)
_ANGLE = Bound("an angle from 0 to pi, in radians", lambda value: 0 <= value < math.pi)


@dataclasses.dataclass(frozen=True)
class TrainSettings:
    """Zero and empty defaults stand for "not given"; `settings.resolution` works out what they come to."""

    logdir: str = option("", "Folder of the run. If it holds one, training goes on.", FORGOTTEN, is_path=True)
    recipe: str = option("", "A recipe's name, such as demo, or the path of a file of flags.", FREE, is_path=True)
    debug: bool = option(False, "Run eagerly. A new run also gets batch 4, 100 steps and short intervals.", ANNOUNCED)
    seed: int = option(0, "Seeds the initial weights, the order of the data and all augmentation.", FIXED, SEED)

    # Data
    train_file_pattern: Patterns = option((), "Training records: globs or name@N, separated by commas.", FREE)
    validation_file_pattern: Patterns = option((), "Validation records, in the same forms. Optional.", FREE)
    dataset: str = option("", "In place of file patterns: a TFDS name, builtin:digits or builtin:fashion_mnist.", FREE)
    train_split: str = option("train", "Split of --dataset to train on, such as train[:99%] or train+test.", FREE)
    validation_split: str = option("", "Split to validate on, or none. Default: validation, if it exists.", FREE)
    extra_validation: tuple[str, ...] = option(
        (), "NAME=DATASET:SPLIT or NAME=PATTERN, once for each further set; or none.", FREE, is_repeatable=True
    )
    query_file_pattern: Patterns = option((), "Records to search with, for mAP@100 and recall@1.", FREE)
    index_file_pattern: Patterns = option((), "Records to search among. The same label means relevant.", FREE)
    data_dir: str = option("", "TFDS's folder. Default: TFDS_DATA_DIR or ~/tensorflow_datasets.", FREE, is_path=True)
    manual_dir: str = option(
        "", "Where files fetched by hand lie. Default: DATA_DIR/downloads/manual.", FREE, is_path=True
    )
    image_key: str = option("", "The records' key for the encoded image. Default: any usual one.")
    label_key: str = option("", "The records' key for the label. Default: any usual one.")
    label_offset: int = option(0, "Added to each stored label: -1 for labels that count from 1.", FIXED, OFFSET)
    max_bad_records: int = option(0, "How many unusable records to mask before stopping.", FREE, NOT_NEGATIVE)
    cache_records: bool = option(False, "Copy remote records to the local cache first, and read them there.", FREE)
    dataset_version: str = option("", "Take the class count of Google Landmarks.", FREE, choices=(*LANDMARK_CLASSES,))
    num_classes: int = option(0, "Number of classes. Default: from labels.txt or the labels.", FIXED, CLASSES)
    shuffle_block: int = option(0, "Records read in one piece. Default: 1 if local, else 32.", FIXED, BATCH)
    validation_examples: int = option(50_000, "Most examples to validate on before the last step.", FREE, POSITIVE)
    fake_data: bool = option(False, "Train on one batch of noise, to see the speed without the input.", FORGOTTEN)

    # Preprocessing
    image_size: int = option(321, "Side of the square images that the model sees.", FIXED, IMAGE_SIDE)
    use_augmentation: bool = option(True, "Train on random crops; if false, preprocess as for validation.")
    pp_train: str = option("", "Preprocessing string for training. Default: DELF's random crop.")
    pp_eval: str = option("", "Preprocessing string for validation. Default: DELF's plain resize.", ANNOUNCED)
    value_range: str = option(DELF_VALUE_RANGE, "The op that {value_range} stands for. Pretrained weights set it.")
    mixup_alpha: float = option(0.0, "Blend images, by shares drawn from Beta(alpha, alpha).", ANNOUNCED, NOT_NEGATIVE)
    cutmix_alpha: float = option(0.0, "Paste a box of another image, with its area drawn so.", ANNOUNCED, NOT_NEGATIVE)
    mix_per_step: bool = option(False, "Draw one such share a step, not one an image.", ANNOUNCED)
    augment_repeats: int = option(1, "Copies of each example in a batch, augmented apart.", FIXED, BATCH)
    augment_on: str = option("auto", "Where to augment. auto: on GPUs, else the host.", FREE, choices=PLACES)

    # Model
    plugin: tuple[str, ...] = option((), "A Python file that adds ops, backbones or tasks.", FREE, is_repeatable=True)
    task: str = option("delf", "delf for retrieval features, classify, or a plugin's.")
    backbone: str = option(
        "resnet50", "resnet18 to resnet152, resnet_tiny, convnet, mlp, vit_s16 and kin, garden:NAME."
    )
    backbone_options: str = option("", "Such as variant=torchvision, or pool=token,positions=learned for a ViT.")
    init_from: str = option(
        "", "Weights to start from: hf:OWNER/NAME, a logdir, a file or a prefix.", FREE, is_path=True
    )
    imagenet_checkpoint: str = option("", "Keras's ResNet-50 .h5 file to start from.", FREE, is_path=True)
    freeze: str = option("", "Weights that do not train: backbone, or a regular expression.")
    loss: str = option("softmax", "A classifier's loss.", choices=("softmax", "sigmoid"))
    zero_head: bool = option(False, "Start a classifier's last kernel at zero.")
    head_bias: float = option(0.0, "Where a classifier's last bias starts.", FIXED, _FINITE)
    dropout_rate: float = option(0.0, "Dropout before a classifier's last layer.", ANNOUNCED, FRACTION)
    block3_strides: bool = option(True, "Take local features from every second row and column of block3.")
    use_autoencoder: bool = option(True, "Learn to compress the local features.")
    autoencoder_dimensions: int = option(128, "Width of the compressed local features.", FIXED, WIDTH)
    local_feature_map_channels: int = option(0, "Channels of block3. Default: the backbone's.", FIXED, WIDTH)
    attention_loss_weight: float = option(1.0, "Weight of the attention loss.", ANNOUNCED, NOT_NEGATIVE)
    reconstruction_loss_weight: float = option(10.0, "Weight of the autoencoder's loss.", ANNOUNCED, NOT_NEGATIVE)
    delg_global_features: bool = option(False, "Train DELG: GeM, whitening and ArcFace as the global head.")
    delg_gem_power: float = option(3.0, "Power of generalised-mean pooling.", FIXED, POSITIVE)
    delg_embedding_layer_dim: int = option(2048, "Width of the global descriptor.", FIXED, WIDTH)
    delg_whitening_init: str = option(
        "glorot_uniform", "The whitening's start.", choices=("glorot_uniform", "orthogonal")
    )
    delg_scale_factor_init: float = option(45.25, "Scale of the cosine logits.", FIXED, POSITIVE)
    delg_arcface_margin: float = option(0.1, "ArcFace margin, in radians.", FIXED, _ANGLE)

    # Optimiser
    batch_size: int = option(32, "Examples per step, over all devices.", FIXED, BATCH)
    optimizer: str = option("sgd", "SGD and LARS have momentum 0.9.", choices=OPTIMIZERS)
    initial_lr: float = option(0.01, "Learning rate at the start, or after the warm-up.", ANNOUNCED, NOT_NEGATIVE)
    lr_schedule: str = option("linear", "How the rate falls.", ANNOUNCED, choices=SCHEDULES)
    lr_drops: str = option("0.33,0.67,0.89", "Shares of the run where `step` divides the rate by ten.", ANNOUNCED)
    backbone_lr_scale: float = option(1.0, "The backbone's rate over that of the heads.", ANNOUNCED, NOT_NEGATIVE)
    warmup_steps: int = option(0, "Steps over which the rate rises from zero.", ANNOUNCED, STEPS_OR_NONE)
    weight_decay: float = option(0.0, "L2 for SGD and LARS; times the rate for the others.", ANNOUNCED, NOT_NEGATIVE)
    weight_decay_mask: str = option("(kernel|cosine_weights)$", "Regular expression for what decays.", ANNOUNCED)
    clip_norm: float = option(10.0, "Largest global norm of the gradient; 0 for no limit.", ANNOUNCED, NOT_NEGATIVE)
    label_smoothing: float = option(0.0, "Share of each label spread over all classes.", ANNOUNCED, FRACTION)
    ema_decay: float = option(0.0, "Keep a moving average of the weights, and validate it too.", FIXED, FRACTION)

    # Length and cadence
    max_iters: int = option(500_000, "Length of the run in steps.", ANNOUNCED, STEPS)
    epochs: float = option(0.0, "Length of the run in passes over the data, in place of steps.", FREE, POSITIVE)
    stop_at: int = option(0, "Save and stop at this step without changing the schedule.", FORGOTTEN, STEPS)
    report_interval: int = option(100, "Steps between reports.", FREE, STEPS)
    eval_interval: int = option(1000, "Steps between validations.", FREE, STEPS)
    save_interval: int = option(1000, "Steps between checkpoints.", FREE, STEPS)
    layer_norms: bool = option(False, "Also report each layer's gradient, update and weight norm.", FREE)
    profile_steps: str = option("", "FIRST,LAST: capture a TensorBoard profile of these steps.", FORGOTTEN)

    # Hardware
    strategy: str = option("auto", "How to distribute the work.", FORGOTTEN, choices=STRATEGIES)
    tpu: str = option("", "`local` on a TPU VM, or the name of a pod.", FORGOTTEN)
    worker_timeout: float = option(120.0, "Seconds to wait for the other workers to arrive.", FORGOTTEN, POSITIVE)
    num_devices: int = option(0, "Use the first N GPUs or, without GPUs, N logical CPUs.", FORGOTTEN, DEVICES)
    micro_batch_size: int = option(0, "Examples per forward pass. Default: a device's share.", ANNOUNCED, BATCH)
    precision: str = option("float32", "What the layers compute in.", ANNOUNCED, choices=PRECISIONS)
    jit_compile: bool | None = option(None, "Compile forward and backward with XLA. Default: on GPUs.", FREE)
    deterministic: bool = option(False, "On GPUs, use only bit-exact kernels and no TF32.", ANNOUNCED)


def profiled_steps(text: str) -> range:
    if not text:
        return range(0)
    match = re.fullmatch(r" *(\d+)(?: *[-,:] *(\d+))? *", text)
    if not match or not 0 < int(match[1]) <= int(match[2] or match[1]):
        raise FlagFault(f"--profile_steps={text} must be the first and the last step, counted from 1, such as 10,20.")
    return range(int(match[1]), int(match[2] or match[1]) + 1)


# What --debug changes for a new run. As in the DELF trainer, except that this one validates.
DEBUG_PRESET = {
    "batch_size": 4,
    "max_iters": 100,
    "report_interval": 10,
    "eval_interval": 10,
    "save_interval": 1,
    "validation_examples": 4,
}

# Settings that only one task reads.
TASK_SETTINGS = {
    "classify": ("dropout_rate", "loss", "zero_head", "head_bias"),
    "delf": (
        *("block3_strides", "use_autoencoder", "autoencoder_dimensions", "local_feature_map_channels"),
        *("attention_loss_weight", "reconstruction_loss_weight", "delg_global_features", "delg_gem_power"),
        *("delg_embedding_layer_dim", "delg_scale_factor_init", "delg_arcface_margin", "delg_whitening_init"),
    ),
}

# Beside the backbone's, those that decide what a model is and what it computes.
MODEL_SETTINGS = (
    *("task", "image_size", "loss", "block3_strides", "use_autoencoder", "autoencoder_dimensions"),
    *("delg_global_features", "delg_gem_power", "delg_embedding_layer_dim", "delg_scale_factor_init"),
)

# What `prepare` and `check` list in their help. They accept every flag of `train`, so that only the word need change.
DATASET_SETTINGS = ("recipe", "logdir", "dataset", "train_split", "validation_split", "extra_validation", "data_dir")
RECORD_SETTINGS = (
    *(
        "train_file_pattern",
        "validation_file_pattern",
        "query_file_pattern",
        "index_file_pattern",
        "image_key",
        "label_key",
        "label_offset",
        "num_classes",
    ),
    *("image_size", "pp_train", "pp_eval", "mixup_alpha", "cutmix_alpha", "augment_repeats", "plugin"),
)
