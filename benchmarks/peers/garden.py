"""Model Garden's `official.vision.train`, with its `resnet_imagenet` experiment set to the workload."""

import json
import sys
import tempfile
from typing import Any

import tensorflow as tf
import tf_keras
from absl import app
from official.common import flags
from official.vision import train
from official.vision.tasks.image_classification import ImageClassificationTask

from ..peers.keras_models import build_model
from ..workloads import LEAST_AREA, MOMENTUM, RATE, Job

_NO_DROPOUT = {"dropout_rate": 0.0, "attention_dropout_rate": 0.0}
_VIT = {"type": "vit", "vit": {"model_name": "vit-s16", "pooler": "gap", "transformer": _NO_DROPOUT}}


def overrides(job: Job) -> dict[str, Any]:
    workload, steps = job.workload, job.workload.steps_per_turn
    model = {"num_classes": workload.classes, "input_size": [workload.image_size, workload.image_size, 3]}
    data = {"input_path": job.pattern, "global_batch_size": workload.batch_size, "crop_area_range": [LEAST_AREA, 1.0]}
    optimizer = {"type": "sgd", "sgd": {"momentum": MOMENTUM}} if workload.optimizer == "sgd" else {"type": "adam"}
    rate = {"type": "constant", "constant": {"learning_rate": RATE}}
    return {
        "runtime": {"num_gpus": len(tf.config.list_physical_devices("GPU"))},
        "task": {
            "model": model | ({"backbone": _VIT} if workload.name == "vit_s16" else {}),
            "losses": {"l2_weight_decay": 0.0},
            "train_data": data | {"shuffle_buffer_size": 1000},
        },
        "trainer": {
            "steps_per_loop": steps,
            "summary_interval": steps,
            "checkpoint_interval": 1000 * steps,
            "train_steps": 10**8,
            "preemption_on_demand_checkpoint": False,  # It would call Google's metadata server.
            "optimizer_config": {"optimizer": optimizer, "learning_rate": rate},
        },
    }


def main() -> None:
    job, own_model = Job.from_command_line(), ImageClassificationTask.build_model

    def counted_model(task: ImageClassificationTask) -> tf_keras.Model:
        """Model Garden has the other two models, but not the convnet."""
        model = build_model(tf_keras, job.workload) if job.workload.name == "convnet" else own_model(task)
        print("parameters", sum(each.shape.num_elements() for each in model.trainable_weights))
        return model

    ImageClassificationTask.build_model = counted_model
    flags.define_flags()
    arguments = ["--experiment=resnet_imagenet", "--mode=train", f"--model_dir={tempfile.mkdtemp(dir=job.folder)}"]
    app.run(train.main, [sys.argv[0], *arguments, f"--params_override={json.dumps(overrides(job))}"])


if __name__ == "__main__":
    main()
