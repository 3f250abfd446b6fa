"""Keras 3's `fit` with its defaults, on a parallel tf.data pipeline that decodes only the crop."""

import math

import keras
import tensorflow as tf

from ..peers.keras_models import build_model
from ..workloads import LEAST_AREA, MOMENTUM, RATE, Job


def batches(job: Job) -> tf.data.Dataset:
    keys = {
        "image/encoded": tf.io.FixedLenFeature([], tf.string),
        "image/class/label": tf.io.FixedLenFeature([], tf.int64),
    }

    def example(record: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        parsed = tf.io.parse_single_example(record, keys)
        corner, sides, _ = tf.image.sample_distorted_bounding_box(
            tf.image.extract_jpeg_shape(parsed["image/encoded"]),
            tf.zeros([0, 0, 4]),
            min_object_covered=0.0,
            area_range=(LEAST_AREA, 1),
            use_image_if_no_bounding_boxes=True,
        )
        crop = tf.image.decode_and_crop_jpeg(parsed["image/encoded"], tf.concat([corner[:2], sides[:2]], 0), 3)
        image = tf.image.random_flip_left_right(tf.image.resize(crop, [job.workload.image_size] * 2))
        return image / 127.5 - 1, parsed["image/class/label"]

    records = tf.data.TFRecordDataset(tf.io.gfile.glob(job.pattern)).repeat().shuffle(1000)
    examples = records.map(example, tf.data.AUTOTUNE)
    return examples.batch(job.workload.batch_size, drop_remainder=True).prefetch(tf.data.AUTOTUNE)


def main() -> None:
    job = Job.from_command_line()
    model = build_model(keras, job.workload)
    print("parameters", sum(math.prod(each.shape) for each in model.trainable_weights))
    is_sgd = job.workload.optimizer == "sgd"
    optimizer = keras.optimizers.SGD(RATE, MOMENTUM) if is_sgd else keras.optimizers.Adam(RATE)
    model.compile(optimizer, keras.losses.SparseCategoricalCrossentropy(from_logits=True))

    def report(batch: int, logs: dict[str, float]) -> None:
        if (batch + 1) % job.workload.steps_per_turn == 0:
            print("step", batch + 1, float(logs["loss"]))

    reporting = keras.callbacks.LambdaCallback(on_train_batch_end=report)
    model.fit(batches(job), steps_per_epoch=10**8, callbacks=[reporting], verbose=0)


if __name__ == "__main__":
    main()
