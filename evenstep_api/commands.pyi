# Written by `make stub` from the declarations of the flags.

import os
from collections.abc import Mapping, Sequence
from typing import Any

from evenstep.datasets.building.builder import Built
from evenstep.retrieval.indexing import Indexed

def build(
    *,
    source: str | os.PathLike[str] | None = None,
    exclude: str | os.PathLike[str] | None = None,
    label_pattern: str | None = None,
    allow_unreadable: bool | None = None,
    image_directory: str | os.PathLike[str] | None = None,
    path_column: str | None = None,
    label_column: str | None = None,
    split_column: str | None = None,
    group_column: str | None = None,
    label_separator: str | None = None,
    csv_encoding: str | None = None,
    white_level: float | None = None,
    output_directory: str | os.PathLike[str] | None = None,
    split: str | None = None,
    labels: str | os.PathLike[str] | None = None,
    num_shards: int | None = None,
    generate_train_validation_splits: bool | None = None,
    seed: int | None = None,
    overwrite: bool | None = None,
    validation_split_size: float | None = None,
    split_by: str | None = None,
    max_side: int | None = None,
    train_directory: str | os.PathLike[str] | None = None,
    train_csv_path: str | os.PathLike[str] | None = None,
    train_clean_csv_path: str | os.PathLike[str] | None = None,
    test_directory: str | os.PathLike[str] | None = None,
    test_csv_path: str | os.PathLike[str] | None = None,
) -> Built:
    r"""Turns images into records. Returns the `patterns` and `examples` of each split, and the `class_names`.

    None means that a flag is not given.

    Args:
        source: A folder of class folders or of split folders, a table, or a Parquet, tar, IDX or record file.
        exclude: Images to leave out: the findings.csv of `audit`, or one id a line.
        label_pattern: A regular expression whose first group, in a file's name, is its label.
        allow_unreadable: List unreadable images and leave them out, rather than stop.
        image_directory: Folder that its paths are relative to. Default: the table's.
        path_column: Name or number (from 1) of the column of paths or images, if that is unclear.
        label_column: The column of labels, if that is unclear; or one-hot columns, as A,B,C.
        split_column: The column that says train, val or test, if that is unclear; none to ignore it.
        group_column: A column, such as patient, whose equal values stay in one split.
        label_separator: What parts several labels in a cell: a character, or the word space.
        csv_encoding: Its encoding, such as cp932, if not Unicode or Windows-1252.
        white_level: The value that becomes white, if the images' own range is not right.
        output_directory: Folder for the shards, their index and labels.txt.
        split: Name that the shards start with, unless the source has splits of its own. Default: train.
        labels: A labels.txt to take the class numbers from.
        num_shards: Shards per split. Default: one per 128 MB.
        generate_train_validation_splits: Hold out a fifth, or --validation_split_size.
        seed: Seeds the split and the shuffle.
        overwrite: Replace shards of the same split in the output folder.
        validation_split_size: Share of each class to hold out, in whole groups. Default: none in `build`, a fifth in
            `train`.
        split_by: `lookalike` keeps similar photos on one side, and `class` holds out whole classes, for retrieval.
            Default: lookalike, but random with --group_column. One of: random, lookalike, class.
        max_side: Shrink images whose longest side has more pixels than this.
        train_directory: The training images.
        train_csv_path: train.csv.
        train_clean_csv_path: train_clean.csv, for the clean subset.
        test_directory: Images for test-* shards, without labels.
        test_csv_path: Asks for test-* shards; the file is not read.
    """

def train(
    *,
    logdir: str | os.PathLike[str] | None = None,
    recipe: str | os.PathLike[str] | None = None,
    adapt: str | None = None,
    debug: bool | None = None,
    seed: int | None = None,
    train_file_pattern: str | os.PathLike[str] | Sequence[str | os.PathLike[str]] | None = None,
    validation_file_pattern: str | os.PathLike[str] | Sequence[str | os.PathLike[str]] | None = None,
    dataset: str | None = None,
    train_split: str | None = None,
    validation_split: str | None = None,
    extra_validation: str | os.PathLike[str] | Sequence[str | os.PathLike[str]] | None = None,
    query_file_pattern: str | os.PathLike[str] | Sequence[str | os.PathLike[str]] | None = None,
    index_file_pattern: str | os.PathLike[str] | Sequence[str | os.PathLike[str]] | None = None,
    data_dir: str | os.PathLike[str] | None = None,
    manual_dir: str | os.PathLike[str] | None = None,
    image_key: str | None = None,
    label_key: str | None = None,
    label_offset: int | None = None,
    max_bad_records: int | None = None,
    cache_records: bool | None = None,
    dataset_version: str | None = None,
    num_classes: int | None = None,
    shuffle_block: int | None = None,
    validation_examples: int | None = None,
    fake_data: bool | None = None,
    source: str | os.PathLike[str] | None = None,
    exclude: str | os.PathLike[str] | None = None,
    label_pattern: str | None = None,
    allow_unreadable: bool | None = None,
    image_directory: str | os.PathLike[str] | None = None,
    path_column: str | None = None,
    label_column: str | None = None,
    split_column: str | None = None,
    group_column: str | None = None,
    label_separator: str | None = None,
    csv_encoding: str | None = None,
    white_level: float | None = None,
    validation_split_size: float | None = None,
    split_by: str | None = None,
    max_side: int | None = None,
    image_size: int | None = None,
    use_augmentation: bool | None = None,
    pp_train: str | None = None,
    pp_eval: str | None = None,
    value_range: str | None = None,
    mixup_alpha: float | None = None,
    cutmix_alpha: float | None = None,
    mix_per_step: bool | None = None,
    augment_repeats: int | None = None,
    augment_on: str | None = None,
    plugin: str | os.PathLike[str] | Sequence[str | os.PathLike[str]] | None = None,
    task: str | None = None,
    backbone: str | None = None,
    backbone_options: str | Mapping[str, Any] | None = None,
    init_from: str | os.PathLike[str] | None = None,
    imagenet_checkpoint: str | os.PathLike[str] | None = None,
    freeze: str | None = None,
    task_options: str | Mapping[str, Any] | None = None,
    drop_path: float | None = None,
    teacher: str | os.PathLike[str] | None = None,
    loss: str | None = None,
    zero_head: bool | None = None,
    fit_head: bool | None = None,
    head_bias: float | None = None,
    dropout_rate: float | None = None,
    multi_label: bool | None = None,
    block3_strides: bool | None = None,
    use_autoencoder: bool | None = None,
    autoencoder_dimensions: int | None = None,
    local_feature_map_channels: int | None = None,
    attention_loss_weight: float | None = None,
    reconstruction_loss_weight: float | None = None,
    delg_global_features: bool | None = None,
    delg_gem_power: float | None = None,
    delg_embedding_layer_dim: int | None = None,
    delg_whitening_init: str | None = None,
    delg_scale_factor_init: float | None = None,
    delg_arcface_margin: float | None = None,
    descriptor_loss: str | None = None,
    sub_centers: int | None = None,
    class_sample_rate: float | None = None,
    batch_size: int | None = None,
    optimizer: str | None = None,
    initial_lr: float | None = None,
    lr_schedule: str | None = None,
    lr_drops: str | Sequence[float] | None = None,
    backbone_lr_scale: float | None = None,
    warmup_steps: int | None = None,
    weight_decay: float | None = None,
    weight_decay_mask: str | None = None,
    clip_norm: float | None = None,
    label_smoothing: float | None = None,
    ema_decay: float | None = None,
    layer_decay: float | None = None,
    class_balance: float | None = None,
    images_per_class: int | None = None,
    max_iters: int | None = None,
    epochs: float | None = None,
    stop_at: int | None = None,
    report_interval: int | None = None,
    eval_interval: int | None = None,
    save_interval: int | None = None,
    layer_norms: bool | None = None,
    profile_steps: str | Sequence[float] | None = None,
    patience: int | None = None,
    strategy: str | None = None,
    tpu: str | None = None,
    worker_timeout: float | None = None,
    num_devices: int | None = None,
    micro_batch_size: int | None = None,
    precision: str | None = None,
    jit_compile: bool | None = None,
    deterministic: bool | None = None,
    cpu_threads: int | None = None,
) -> dict[str, Any]:
    r"""Trains or resumes a run, and returns the last line of its metrics.jsonl. Workers other than the chief get {}.

    None means that a flag is not given.

    Args:
        logdir: Folder of the run. If it holds one, training resumes.
        recipe: A recipe's name, such as demo, or the path of a file of flags.
        adapt: What to aim for in choosing a new run's weights, crops, flips and length from its training photos. One
            of: none, speed, accuracy. Default: none.
        debug: Run eagerly. A new run also gets batch 4, 100 steps and short intervals.
        seed: Seeds the initial weights, the order of the data and all augmentation.
        train_file_pattern: Training records: globs or name@N, separated by commas.
        validation_file_pattern: Validation records, in the same forms. Optional.
        dataset: In place of file patterns: a TFDS name, builtin:digits or builtin:fashion_mnist.
        train_split: Split of --dataset to train on, such as train[:99%] or train+test. Default: train.
        validation_split: Split to validate on, or none. Default: validation, if it exists.
        extra_validation: NAME=DATASET:SPLIT or NAME=PATTERN, once for each further set; or none.
        query_file_pattern: Records to search with, for mAP@100 and recall@1.
        index_file_pattern: Records to search among. The same label means relevant.
        data_dir: TFDS's folder. Default: TFDS_DATA_DIR or ~/tensorflow_datasets.
        manual_dir: Folder of TFDS's manual downloads. Default: DATA_DIR/downloads/manual.
        image_key: The records' key for the encoded image. Default: any usual one.
        label_key: The records' key for the label. Default: any usual one.
        label_offset: Added to each stored label: -1 for labels that count from 1.
        max_bad_records: How many unusable records to mask before stopping.
        cache_records: Copy remote records to the local cache first, and read them there.
        dataset_version: Use this Google Landmarks set's class count. One of: gld_v1, gld_v2, gld_v2_clean.
        num_classes: Number of classes. Default: from labels.txt or the labels.
        shuffle_block: Consecutive records that are shuffled as one block. Default: 1 if local, else 32.
        validation_examples: Most examples to validate on before the last step. Default: 50000.
        fake_data: Train on one batch of noise, to see the speed without the input.
        source: A folder of class folders or of split folders, a table, or a Parquet, tar, IDX or record file.
        exclude: Images to leave out: the findings.csv of `audit`, or one id a line.
        label_pattern: A regular expression whose first group, in a file's name, is its label.
        allow_unreadable: List unreadable images and leave them out, rather than stop.
        image_directory: Folder that its paths are relative to. Default: the table's.
        path_column: Name or number (from 1) of the column of paths or images, if that is unclear.
        label_column: The column of labels, if that is unclear; or one-hot columns, as A,B,C.
        split_column: The column that says train, val or test, if that is unclear; none to ignore it.
        group_column: A column, such as patient, whose equal values stay in one split.
        label_separator: What parts several labels in a cell: a character, or the word space.
        csv_encoding: Its encoding, such as cp932, if not Unicode or Windows-1252.
        white_level: The value that becomes white, if the images' own range is not right.
        validation_split_size: Share of each class to hold out, in whole groups. Default: none in `build`, a fifth in
            `train`.
        split_by: `lookalike` keeps similar photos on one side, and `class` holds out whole classes, for retrieval.
            Default: lookalike, but random with --group_column. One of: random, lookalike, class.
        max_side: Shrink images whose longest side has more pixels than this.
        image_size: Side of the square images that the model sees. Default: 321.
        use_augmentation: Train on random crops; if false, preprocess as for validation. Default: True.
        pp_train: Preprocessing string for training. Default: DELF's random crop.
        pp_eval: Preprocessing string for validation. Default: DELF's plain resize.
        value_range: The op that {value_range} stands for. Pretrained weights set it. Default: value_range(-1, 1, 0,
            256).
        mixup_alpha: MixUp: blend images, with weights from Beta(alpha, alpha).
        cutmix_alpha: CutMix: paste a box of another image, with its area from Beta(alpha, alpha).
        mix_per_step: Draw one mixing weight per step, not one per image.
        augment_repeats: Repeated augmentation: copies of each example in a batch. Default: 1.
        augment_on: Where to augment. auto: on GPUs with XLA, else the host. One of: auto, host, device. Default: auto.
        plugin: A Python file that adds ops, backbones or tasks; or none.
        task: delf for retrieval features, classify, or a plugin's. Default: delf.
        backbone: resnet18 to resnet152, resnet_tiny, convnet, mlp, garden:NAME, or such as vit_s16, convnext_tiny,
            mobilenet_v3_small and efficientnet_b0. Default: resnet50.
        backbone_options: Such as variant=torchvision, or pool=token,positions=learned for a ViT.
        init_from: Weights to start from: hf:OWNER/NAME, a logdir, a file or a prefix.
        imagenet_checkpoint: Keras's ResNet-50 .h5 file to start from.
        freeze: Weights that do not train: backbone, or a regular expression.
        task_options: Arguments for a plugin's task, such as gamma=2.
        drop_path: Stochastic depth: how often an example skips the deepest residual branch.
        teacher: Distil from this model, which may be whatever --init_from takes; or none.
        loss: A classifier's loss. One of: softmax, sigmoid. Default: softmax.
        zero_head: Start a classifier's last kernel at zero.
        fit_head: Before the first step, fit a new head on the features of the frozen backbone.
        head_bias: Initial value of a classifier's last bias. Multi-label: by the labels' frequency.
        dropout_rate: Dropout before a classifier's last layer.
        multi_label: Answer yes or no for each class. Records built with --label_separator turn it on.
        block3_strides: Take local features from every second row and column of block3. Default: True.
        use_autoencoder: Learn to compress the local features. Default: True.
        autoencoder_dimensions: Width of the compressed local features. Default: 128.
        local_feature_map_channels: Channels of block3. Default: the backbone's.
        attention_loss_weight: Weight of the attention loss. Default: 1.0.
        reconstruction_loss_weight: Weight of the autoencoder's loss. Default: 10.0.
        delg_global_features: Train DELG: GeM, whitening and ArcFace as the global head.
        delg_gem_power: Power of generalised-mean pooling. Default: 3.0.
        delg_embedding_layer_dim: Width of the global descriptor. Default: 2048.
        delg_whitening_init: Initialiser of the whitening. One of: glorot_uniform, orthogonal. Default: glorot_uniform.
        delg_scale_factor_init: Scale of the cosine logits. Default: 45.25.
        delg_arcface_margin: ArcFace margin, in radians. Default: 0.1.
        descriptor_loss: DELG's loss. The pair losses compare all photos of the global batch, and train no classifier.
            One of: arcface, multi_similarity, supcon. Default: arcface.
        sub_centers: ArcFace's centres for each class, of which the nearest counts. 3 suits noisy labels. Default: 1.
        class_sample_rate: Share of the classes that each step's softmax sees and trains, for very many classes.
            Default: 1.0.
        batch_size: Examples per step, over all devices. Default: 32.
        optimizer: SGD and LARS have momentum 0.9. One of: sgd, adamw, lamb, lars. Default: sgd.
        initial_lr: Learning rate at the start, or after the warm-up. Default: 0.01.
        lr_schedule: How the learning rate falls. One of: linear, cosine, constant, step. Default: linear.
        lr_drops: Fractions of the run at which `step` divides the learning rate by ten. Default: 0.33,0.67,0.89.
        backbone_lr_scale: Multiplies the learning rate for the backbone. Default: 1.0.
        warmup_steps: Steps over which the learning rate rises from zero.
        weight_decay: An L2 penalty for SGD and LARS; decoupled for AdamW and LAMB.
        weight_decay_mask: Regular expression for the weights that decay. Default: (kernel|cosine_weights)$.
        clip_norm: Largest global norm of the gradient; 0 for no limit. Default: 10.0.
        label_smoothing: Share of each label spread over all classes.
        ema_decay: Keep a moving average of the weights, and validate it too.
        layer_decay: Multiplies the learning rate once for each block from the top of the backbone down. Default: 1.0.
        class_balance: Draw rare classes more often: 0 takes the data as it is, and 1 all classes equally.
        images_per_class: Each batch has this many photos of each of its classes. Default: 4 for a pair loss.
        max_iters: Length of the run in steps. Default: 500000.
        epochs: Length of the run in passes over the data, in place of steps.
        stop_at: Save and stop at this step without changing the schedule.
        report_interval: Steps between reports. Default: 100.
        eval_interval: Steps between validations. Default: 1000.
        save_interval: Steps between checkpoints. Default: 1000.
        layer_norms: Also report each layer's gradient, update and weight norm.
        profile_steps: FIRST,LAST: capture a TensorBoard profile of these steps.
        patience: Stop after this many validations without gain; 0 for never.
        strategy: How to distribute the work. One of: auto, mirrored, multi_worker, tpu. Default: auto.
        tpu: `local` on a TPU VM, or the name of a pod.
        worker_timeout: Seconds to wait for the other workers to arrive. Default: 120.0.
        num_devices: Use the first N GPUs or, without GPUs, N logical CPUs.
        micro_batch_size: Examples per forward pass, for gradient accumulation. Default: a device's share.
        precision: The type that layers compute in. `auto`: 16 bits on hardware that has them. One of: auto, float32,
            mixed_bfloat16, mixed_float16. Default: float32.
        jit_compile: Compile the step with XLA. Default: on GPUs.
        deterministic: Give the same bits on any number of devices and cores.
        cpu_threads: Threads for each op on a CPU. The bits depend on it. Default: 4.
    """

def evaluate(
    *,
    logdir: str | os.PathLike[str] | None = None,
    init_from: str | os.PathLike[str] | None = None,
    ckpt_path: str | os.PathLike[str] | None = None,
    checkpoint: str | None = None,
    ema: bool | None = None,
    plugin: str | os.PathLike[str] | Sequence[str | os.PathLike[str]] | None = None,
    white_level: float | None = None,
    source: str | os.PathLike[str] | None = None,
    exclude: str | os.PathLike[str] | None = None,
    label_pattern: str | None = None,
    allow_unreadable: bool | None = None,
    image_directory: str | os.PathLike[str] | None = None,
    path_column: str | None = None,
    label_column: str | None = None,
    split_column: str | None = None,
    group_column: str | None = None,
    label_separator: str | None = None,
    csv_encoding: str | None = None,
    num_devices: int | None = None,
    batch_size: int | None = None,
    expand: int | None = None,
    retrieval: bool | None = None,
    split_by: str | None = None,
    unknown: str | os.PathLike[str] | Sequence[str | os.PathLike[str]] | None = None,
    keep_known: float | None = None,
    output: str | os.PathLike[str] | None = None,
    validation_file_pattern: str | os.PathLike[str] | Sequence[str | os.PathLike[str]] | None = None,
    dataset: str | None = None,
    validation_split: str | None = None,
    extra_validation: str | os.PathLike[str] | Sequence[str | os.PathLike[str]] | None = None,
    query_file_pattern: str | os.PathLike[str] | Sequence[str | os.PathLike[str]] | None = None,
    index_file_pattern: str | os.PathLike[str] | Sequence[str | os.PathLike[str]] | None = None,
    data_dir: str | os.PathLike[str] | None = None,
    image_key: str | None = None,
    label_key: str | None = None,
    label_offset: int | None = None,
    max_bad_records: int | None = None,
    image_size: int | None = None,
    pp_eval: str | None = None,
    value_range: str | None = None,
    loss: str | None = None,
    multi_label: bool | None = None,
    block3_strides: bool | None = None,
    use_autoencoder: bool | None = None,
    autoencoder_dimensions: int | None = None,
    local_feature_map_channels: int | None = None,
    delg_global_features: bool | None = None,
    delg_gem_power: float | None = None,
    delg_embedding_layer_dim: int | None = None,
) -> dict[str, Any]:
    r"""Returns the scores that `eval` prints.

    None means that a flag is not given.

    Args:
        logdir: The run whose model to use.
        init_from: In place of a run: hf:OWNER/NAME, a folder of such files, or a weights file.
        ckpt_path: The same as --init_from, as DELF's exporters call it.
        checkpoint: newest, best, or a step. Default: best if --patience stopped the run, else newest.
        ema: Use the moving average of the weights. Default: only for `best`, if the average scored best.
        plugin: A Python file that the model needs, or none. Default: the run's.
        white_level: The value that becomes white, if the images' own range is not right.
        source: A folder of class folders or of split folders, a table, or a Parquet, tar, IDX or record file.
        exclude: Images to leave out: the findings.csv of `audit`, or one id a line.
        label_pattern: A regular expression whose first group, in a file's name, is its label.
        allow_unreadable: List unreadable images and leave them out, rather than stop.
        image_directory: Folder that its paths are relative to. Default: the table's.
        path_column: Name or number (from 1) of the column of paths or images, if that is unclear.
        label_column: The column of labels, if that is unclear; or one-hot columns, as A,B,C.
        split_column: The column that says train, val or test, if that is unclear; none to ignore it.
        group_column: A column, such as patient, whose equal values stay in one split.
        label_separator: What parts several labels in a cell: a character, or the word space.
        csv_encoding: Its encoding, such as cp932, if not Unicode or Windows-1252.
        num_devices: Use the first N GPUs or, without GPUs, N logical CPUs. Default: all GPUs.
        batch_size: Images at a time on each device. Default: 32.
        expand: Retrieval: centre the descriptors, and blend each with this many neighbours, such as 7.
        retrieval: Score --source as `search` would. Default: unless the model is a plain classifier of its classes.
        split_by: `random` counts each photo as unrelated to the others. Default: look-alikes count as one scene. One
            of: random, lookalike.
        unknown: Photos of no known class, to find a --min_score with. Image files, folders or globs, separated by
            commas.
        keep_known: The share of the known photos that reach that --min_score. Default: 0.95.
        output: Folder for the report. Default: LOGDIR/eval, or one in it if that is about other data.
        validation_file_pattern: Validation records, in the same forms. Optional.
        dataset: In place of file patterns: a TFDS name, builtin:digits or builtin:fashion_mnist.
        validation_split: Split to validate on, or none. Default: validation, if it exists.
        extra_validation: NAME=DATASET:SPLIT or NAME=PATTERN, once for each further set; or none.
        query_file_pattern: Records to search with, for mAP@100 and recall@1.
        index_file_pattern: Records to search among. The same label means relevant.
        data_dir: TFDS's folder. Default: TFDS_DATA_DIR or ~/tensorflow_datasets.
        image_key: The records' key for the encoded image. Default: any usual one.
        label_key: The records' key for the label. Default: any usual one.
        label_offset: Added to each stored label: -1 for labels that count from 1.
        max_bad_records: How many unusable records to mask before stopping.
        image_size: Side of the square images that the model sees.
        pp_eval: Preprocessing string for validation. Default: DELF's plain resize.
        value_range: The op that {value_range} stands for. Pretrained weights set it.
        loss: A classifier's loss. One of: softmax, sigmoid.
        multi_label: Answer yes or no for each class. Records built with --label_separator turn it on.
        block3_strides: Take local features from every second row and column of block3.
        use_autoencoder: Learn to compress the local features.
        autoencoder_dimensions: Width of the compressed local features.
        local_feature_map_channels: Channels of block3. Default: the backbone's.
        delg_global_features: Train DELG: GeM, whitening and ArcFace as the global head.
        delg_gem_power: Power of generalised-mean pooling.
        delg_embedding_layer_dim: Width of the global descriptor.
    """

def compare(
    *logdirs: Any,
    source: str | os.PathLike[str] | None = None,
    exclude: str | os.PathLike[str] | None = None,
    label_pattern: str | None = None,
    allow_unreadable: bool | None = None,
    image_directory: str | os.PathLike[str] | None = None,
    path_column: str | None = None,
    label_column: str | None = None,
    split_column: str | None = None,
    group_column: str | None = None,
    label_separator: str | None = None,
    csv_encoding: str | None = None,
    white_level: float | None = None,
    num_devices: int | None = None,
    batch_size: int | None = None,
    expand: int | None = None,
    retrieval: bool | None = None,
    split_by: str | None = None,
    runs: str | os.PathLike[str] | Sequence[str | os.PathLike[str]] | None = None,
    output: str | os.PathLike[str] | None = None,
    plugin: str | os.PathLike[str] | Sequence[str | os.PathLike[str]] | None = None,
    validation_file_pattern: str | os.PathLike[str] | Sequence[str | os.PathLike[str]] | None = None,
    dataset: str | None = None,
    validation_split: str | None = None,
    extra_validation: str | os.PathLike[str] | Sequence[str | os.PathLike[str]] | None = None,
    query_file_pattern: str | os.PathLike[str] | Sequence[str | os.PathLike[str]] | None = None,
    index_file_pattern: str | os.PathLike[str] | Sequence[str | os.PathLike[str]] | None = None,
    data_dir: str | os.PathLike[str] | None = None,
    image_key: str | None = None,
    label_key: str | None = None,
    label_offset: int | None = None,
    max_bad_records: int | None = None,
) -> list[dict[str, Any]]:
    r"""Takes the runs one by one or as a list, and returns the lines that `compare` prints.

    None means that a flag is not given.

    Args:
        source: A folder of class folders or of split folders, a table, or a Parquet, tar, IDX or record file.
        exclude: Images to leave out: the findings.csv of `audit`, or one id a line.
        label_pattern: A regular expression whose first group, in a file's name, is its label.
        allow_unreadable: List unreadable images and leave them out, rather than stop.
        image_directory: Folder that its paths are relative to. Default: the table's.
        path_column: Name or number (from 1) of the column of paths or images, if that is unclear.
        label_column: The column of labels, if that is unclear; or one-hot columns, as A,B,C.
        split_column: The column that says train, val or test, if that is unclear; none to ignore it.
        group_column: A column, such as patient, whose equal values stay in one split.
        label_separator: What parts several labels in a cell: a character, or the word space.
        csv_encoding: Its encoding, such as cp932, if not Unicode or Windows-1252.
        white_level: The value that becomes white, if the images' own range is not right.
        num_devices: Use the first N GPUs or, without GPUs, N logical CPUs. Default: all GPUs.
        batch_size: Images at a time on each device. Default: 32.
        expand: Retrieval: centre the descriptors, and blend each with this many neighbours, such as 7.
        retrieval: Score --source as `search` would. Default: unless the model is a plain classifier of its classes.
        split_by: `random` counts each photo as unrelated to the others. Default: look-alikes count as one scene. One
            of: random, lookalike.
        runs: Two or more logdirs, or whatever --init_from takes. They may follow the command.
        output: Folder for report.html and photos.csv. Default: compare.
        plugin: A Python file that a model needs, or none. Default: each run's.
        validation_file_pattern: Validation records, in the same forms. Optional.
        dataset: In place of file patterns: a TFDS name, builtin:digits or builtin:fashion_mnist.
        validation_split: Split to validate on, or none. Default: validation, if it exists.
        extra_validation: NAME=DATASET:SPLIT or NAME=PATTERN, once for each further set; or none.
        query_file_pattern: Records to search with, for mAP@100 and recall@1.
        index_file_pattern: Records to search among. The same label means relevant.
        data_dir: TFDS's folder. Default: TFDS_DATA_DIR or ~/tensorflow_datasets.
        image_key: The records' key for the encoded image. Default: any usual one.
        label_key: The records' key for the label. Default: any usual one.
        label_offset: Added to each stored label: -1 for labels that count from 1.
        max_bad_records: How many unusable records to mask before stopping.
    """

def replay(
    *,
    num_devices: int | None = None,
    logdir: str | os.PathLike[str] | None = None,
    step: int | None = None,
    output: str | os.PathLike[str] | None = None,
    train_file_pattern: str | os.PathLike[str] | Sequence[str | os.PathLike[str]] | None = None,
    data_dir: str | os.PathLike[str] | None = None,
    cache_records: bool | None = None,
    plugin: str | os.PathLike[str] | Sequence[str | os.PathLike[str]] | None = None,
    init_from: str | os.PathLike[str] | None = None,
    teacher: str | os.PathLike[str] | None = None,
) -> dict[str, Any]:
    r"""Returns the line that `replay` prints.

    None means that a flag is not given.

    Args:
        num_devices: Use the first N GPUs or, without GPUs, N logical CPUs. Default: all GPUs.
        logdir: The run, which is only read.
        step: The step to take again.
        output: Folder for batch.csv and batch.png. Default: replay.
        train_file_pattern: Where it lies now.
        data_dir: Where it lies now.
        cache_records: Where it lies now.
        plugin: Where it lies now.
        init_from: Where it lies now.
        teacher: Where it lies now.
    """

def audit(
    *,
    num_devices: int | None = None,
    output: str | os.PathLike[str] | None = None,
    init_from: str | os.PathLike[str] | None = None,
    image_size: int | None = None,
    plugin: str | os.PathLike[str] | Sequence[str | os.PathLike[str]] | None = None,
    logdir: str | os.PathLike[str] | None = None,
    recipe: str | os.PathLike[str] | None = None,
    train_file_pattern: str | os.PathLike[str] | Sequence[str | os.PathLike[str]] | None = None,
    validation_file_pattern: str | os.PathLike[str] | Sequence[str | os.PathLike[str]] | None = None,
    dataset: str | None = None,
    train_split: str | None = None,
    validation_split: str | None = None,
    extra_validation: str | os.PathLike[str] | Sequence[str | os.PathLike[str]] | None = None,
    query_file_pattern: str | os.PathLike[str] | Sequence[str | os.PathLike[str]] | None = None,
    index_file_pattern: str | os.PathLike[str] | Sequence[str | os.PathLike[str]] | None = None,
    data_dir: str | os.PathLike[str] | None = None,
    image_key: str | None = None,
    label_key: str | None = None,
    label_offset: int | None = None,
    cache_records: bool | None = None,
    source: str | os.PathLike[str] | None = None,
    exclude: str | os.PathLike[str] | None = None,
    label_pattern: str | None = None,
    allow_unreadable: bool | None = None,
    image_directory: str | os.PathLike[str] | None = None,
    path_column: str | None = None,
    label_column: str | None = None,
    split_column: str | None = None,
    group_column: str | None = None,
    label_separator: str | None = None,
    csv_encoding: str | None = None,
    white_level: float | None = None,
) -> list[dict[str, Any]]:
    r"""Returns the rows of findings.csv.

    None means that a flag is not given.

    Args:
        num_devices: Use the first N GPUs or, without GPUs, N logical CPUs. Default: all GPUs.
        output: Folder for findings.csv and report.html. Default: audit.
        init_from: Weights or a run to compare the images with. Default: a ResNet-18.
        image_size: Side at which those weights see the images. Default: theirs.
        plugin: A Python file that those weights need.
        logdir: Folder of the run. If it holds one, training resumes.
        recipe: A recipe's name, such as demo, or the path of a file of flags.
        train_file_pattern: Training records: globs or name@N, separated by commas.
        validation_file_pattern: Validation records, in the same forms. Optional.
        dataset: In place of file patterns: a TFDS name, builtin:digits or builtin:fashion_mnist.
        train_split: Split of --dataset to train on, such as train[:99%] or train+test. Default: train.
        validation_split: Split to validate on, or none. Default: validation, if it exists.
        extra_validation: NAME=DATASET:SPLIT or NAME=PATTERN, once for each further set; or none.
        query_file_pattern: Records to search with, for mAP@100 and recall@1.
        index_file_pattern: Records to search among. The same label means relevant.
        data_dir: TFDS's folder. Default: TFDS_DATA_DIR or ~/tensorflow_datasets.
        image_key: The records' key for the encoded image. Default: any usual one.
        label_key: The records' key for the label. Default: any usual one.
        label_offset: Added to each stored label: -1 for labels that count from 1.
        cache_records: Copy remote records to the local cache first, and read them there.
        source: A folder of class folders or of split folders, a table, or a Parquet, tar, IDX or record file.
        exclude: Images to leave out: the findings.csv of `audit`, or one id a line.
        label_pattern: A regular expression whose first group, in a file's name, is its label.
        allow_unreadable: List unreadable images and leave them out, rather than stop.
        image_directory: Folder that its paths are relative to. Default: the table's.
        path_column: Name or number (from 1) of the column of paths or images, if that is unclear.
        label_column: The column of labels, if that is unclear; or one-hot columns, as A,B,C.
        split_column: The column that says train, val or test, if that is unclear; none to ignore it.
        group_column: A column, such as patient, whose equal values stay in one split.
        label_separator: What parts several labels in a cell: a character, or the word space.
        csv_encoding: Its encoding, such as cp932, if not Unicode or Windows-1252.
        white_level: The value that becomes white, if the images' own range is not right.
    """

def export(
    *,
    logdir: str | os.PathLike[str] | None = None,
    init_from: str | os.PathLike[str] | None = None,
    ckpt_path: str | os.PathLike[str] | None = None,
    checkpoint: str | None = None,
    ema: bool | None = None,
    plugin: str | os.PathLike[str] | Sequence[str | os.PathLike[str]] | None = None,
    white_level: float | None = None,
    export_path: str | os.PathLike[str] | None = None,
    index_path: str | os.PathLike[str] | None = None,
    export_kind: str | None = None,
    export_format: str | None = None,
    quantize: str | None = None,
    images: str | os.PathLike[str] | Sequence[str | os.PathLike[str]] | None = None,
    overwrite: bool | None = None,
    iou: float | None = None,
    input_scales_list: str | Sequence[float] | None = None,
    multi_scale_pool_type: str | None = None,
    normalize_global_descriptor: bool | None = None,
    image_size: int | None = None,
    pp_eval: str | None = None,
    value_range: str | None = None,
    loss: str | None = None,
    multi_label: bool | None = None,
    block3_strides: bool | None = None,
    use_autoencoder: bool | None = None,
    autoencoder_dimensions: int | None = None,
    local_feature_map_channels: int | None = None,
    delg_global_features: bool | None = None,
    delg_gem_power: float | None = None,
    delg_embedding_layer_dim: int | None = None,
) -> str:
    r"""Returns what `export` prints: what was written, and how well it agrees with the model.

    None means that a flag is not given.

    Args:
        logdir: The run whose model to use.
        init_from: In place of a run: hf:OWNER/NAME, a folder of such files, or a weights file.
        ckpt_path: The same as --init_from, as DELF's exporters call it.
        checkpoint: newest, best, or a step. Default: best if --patience stopped the run, else newest.
        ema: Use the moving average of the weights. Default: only for `best`, if the average scored best.
        plugin: A Python file that the model needs, or none. Default: the run's.
        white_level: In images of more than 8 bits, the value that becomes white. Default: the run's.
        export_path: The folder of a SavedModel, or the file of a TFLite or ONNX model.
        index_path: In place of a run: an index, whose model, scales and photo size to use.
        export_kind: Default: classifier, local_and_global for DELF, global for an index. One of: classifier, global,
            local, local_and_global.
        export_format: Default: by the path's suffix. One of: saved_model, tflite, onnx.
        quantize: TFLite: store the model in 8 bits, at about a quarter of the size. One of: int8.
        images: Files, folders or globs to calibrate --quantize on. Default: the run's records.
        overwrite: Replace an earlier export at that path.
        iou: Local features: IoU threshold of non-maximum suppression. Default: 1.0.
        input_scales_list: Global: scales to build in, such as 0.7071,1,1.4142.
        multi_scale_pool_type: Global: how to pool the scales. One of: None, average, sum. Default: None.
        normalize_global_descriptor: Global: L2-normalise, after any pooling.
        image_size: Side of the square images that the model sees.
        pp_eval: Preprocessing string for validation. Default: DELF's plain resize.
        value_range: The op that {value_range} stands for. Pretrained weights set it.
        loss: A classifier's loss. One of: softmax, sigmoid.
        multi_label: Answer yes or no for each class. Records built with --label_separator turn it on.
        block3_strides: Take local features from every second row and column of block3.
        use_autoencoder: Learn to compress the local features.
        autoencoder_dimensions: Width of the compressed local features.
        local_feature_map_channels: Channels of block3. Default: the backbone's.
        delg_global_features: Train DELG: GeM, whitening and ArcFace as the global head.
        delg_gem_power: Power of generalised-mean pooling.
        delg_embedding_layer_dim: Width of the global descriptor.
    """

def index(
    *,
    logdir: str | os.PathLike[str] | None = None,
    init_from: str | os.PathLike[str] | None = None,
    ckpt_path: str | os.PathLike[str] | None = None,
    checkpoint: str | None = None,
    ema: bool | None = None,
    plugin: str | os.PathLike[str] | Sequence[str | os.PathLike[str]] | None = None,
    white_level: float | None = None,
    num_devices: int | None = None,
    scales: str | Sequence[float] | None = None,
    max_side: int | None = None,
    source: str | os.PathLike[str] | None = None,
    exclude: str | os.PathLike[str] | None = None,
    label_pattern: str | None = None,
    image_directory: str | os.PathLike[str] | None = None,
    path_column: str | None = None,
    label_column: str | None = None,
    split_column: str | None = None,
    csv_encoding: str | None = None,
    images: str | os.PathLike[str] | Sequence[str | os.PathLike[str]] | None = None,
    index_path: str | os.PathLike[str] | None = None,
    prune: bool | None = None,
    remove: str | os.PathLike[str] | Sequence[str | os.PathLike[str]] | None = None,
    image_size: int | None = None,
    pp_eval: str | None = None,
    value_range: str | None = None,
    loss: str | None = None,
    multi_label: bool | None = None,
    block3_strides: bool | None = None,
    use_autoencoder: bool | None = None,
    autoencoder_dimensions: int | None = None,
    local_feature_map_channels: int | None = None,
    delg_global_features: bool | None = None,
    delg_gem_power: float | None = None,
    delg_embedding_layer_dim: int | None = None,
) -> Indexed:
    r"""Starts an index or brings one up to date. Returns the counts that `index` prints.

    None means that a flag is not given.

    Args:
        logdir: The run whose model to use.
        init_from: In place of a run: hf:OWNER/NAME, a folder of such files, or a weights file.
        ckpt_path: The same as --init_from, as DELF's exporters call it.
        checkpoint: newest, best, or a step. Default: best if --patience stopped the run, else newest.
        ema: Use the moving average of the weights. Default: only for `best`, if the average scored best.
        plugin: A Python file that the model needs, or none. Default: the run's.
        white_level: The value that becomes white, if the images' own range is not right.
        num_devices: Use the first N GPUs or, without GPUs, N logical CPUs. Default: all GPUs.
        scales: Scales to pool the descriptor over. Default: 0.7071,1,1.4142.
        max_side: Only shrink photos, to this side. Default: resize to the model's size.
        source: A folder of class folders or of split folders, a table, or a Parquet, tar, IDX or record file.
        exclude: Images to leave out: the findings.csv of `audit`, or one id a line.
        label_pattern: A regular expression whose first group, in a file's name, is its label.
        image_directory: Folder that its paths are relative to. Default: the table's.
        path_column: Name or number (from 1) of the column of paths or images, if that is unclear.
        label_column: The column of labels, if that is unclear; or one-hot columns, as A,B,C.
        split_column: The column that says train, val or test, if that is unclear; none to ignore it.
        csv_encoding: Its encoding, such as cp932, if not Unicode or Windows-1252.
        images: Image files, folders or globs, separated by commas.
        index_path: Folder of the index. If it holds one, that is brought up to date.
        prune: Also follow edits and deletions of the photos that belong to no source.
        remove: Photos, folders or sources to drop for good. Their files are not touched.
        image_size: Side of the square images that the model sees.
        pp_eval: Preprocessing string for validation. Default: DELF's plain resize.
        value_range: The op that {value_range} stands for. Pretrained weights set it.
        loss: A classifier's loss. One of: softmax, sigmoid.
        multi_label: Answer yes or no for each class. Records built with --label_separator turn it on.
        block3_strides: Take local features from every second row and column of block3.
        use_autoencoder: Learn to compress the local features.
        autoencoder_dimensions: Width of the compressed local features.
        local_feature_map_channels: Channels of block3. Default: the backbone's.
        delg_global_features: Train DELG: GeM, whitening and ArcFace as the global head.
        delg_gem_power: Power of generalised-mean pooling.
        delg_embedding_layer_dim: Width of the global descriptor.
    """
