"""The size and cost of each family of backbones: python -m benchmarks.backbones [NAME ...]

Cost is the CPU time of a classifier's pass on one thread, at 224 pixels in batches of 8, with random weights. Unlike
the time on the clock, it changes little when the machine has other work.
"""

import os
import sys
import time
from collections.abc import Callable

from evenstep.base.runtime import load_tensorflow

SIZE, BATCH, REPEATS = 224, 8, 2
_TOKEN = "pool=token,token_position=true"
MODELS = {
    "MobileNetV3-Small": ("mobilenet_v3_small", ""),
    "MobileNetV3-Large": ("mobilenet_v3_large", ""),
    "EfficientNet-B0": ("efficientnet_b0", ""),
    "ConvNeXt-Atto": ("convnext_atto", ""),
    "ConvNeXt-Tiny": ("convnext_tiny", ""),
    "ResNet-18": ("resnet18", "variant=torchvision"),
    "ResNet-50": ("resnet50", "variant=torchvision"),
    "ViT-S/16": ("vit_s16", f"{_TOKEN},exact_gelu=true"),
    "DINOv2-S/14": ("vit_s14", f"{_TOKEN},exact_gelu=true,layer_scale=true"),
    "CLIP-B/32": ("vit_b32", f"{_TOKEN},exact_gelu=true,first_norm=true"),
    "SigLIP-B/16": ("vit_b16", "pool=attention"),
}


def milliseconds_an_image(run: Callable[[], object]) -> float:
    run()  # Traces and compiles.
    seconds = []
    for _ in range(REPEATS):
        start = time.process_time()
        run()
        seconds.append(time.process_time() - start)
    return 1000 * min(seconds) / BATCH


def measure(backbone: str, options: str) -> str:
    import tensorflow as tf

    from evenstep.models.cpu_kernels.tuning import tuning_for_cpu
    from evenstep.models.tasks.registry import build_task
    from evenstep.settings.train import TrainSettings

    settings = TrainSettings(
        task="classify", backbone=backbone, backbone_options=options, image_size=SIZE, num_classes=10
    )
    task, images = build_task(settings, 3), tf.random.normal([BATCH, SIZE, SIZE, 3])

    def gradients(batch: tf.Tensor) -> list[tf.Tensor]:
        with tf.GradientTape() as tape, tuning_for_cpu():
            loss = tf.reduce_logsumexp(task(batch, training=True))
        return tape.gradient(loss, task.trainable_variables)

    forward, both = (tf.function(each, autograph=False) for each in (task, gradients))
    parameters = sum(each.shape.num_elements() for each in task.backbone.trainable_variables)
    times = [milliseconds_an_image(lambda: forward(images)), milliseconds_an_image(lambda: both(images))]
    return f"{parameters / 1e6:.1f} M | {times[0]:.0f} | {times[1]:.0f}"


def main() -> None:
    os.environ.update(dict.fromkeys(("TF_NUM_INTRAOP_THREADS", "TF_NUM_INTEROP_THREADS", "OMP_NUM_THREADS"), "1"))
    os.environ["CUDA_VISIBLE_DEVICES"] = "-1"
    load_tensorflow()
    print("| Model | Parameters | Forward, ms an image | Forward and backward |\n|---|---|---|---|")
    for name in sys.argv[1:] or MODELS:
        print(f"| {name} | {measure(*MODELS[name])} |", flush=True)


if __name__ == "__main__":
    main()
