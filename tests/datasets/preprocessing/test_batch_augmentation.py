"""MixUp, CutMix and repeated augmentation, and whole runs with all kinds of augmentation."""

import shutil

import numpy as np
import pytest
import scipy.stats
import tensorflow as tf

from evenstep.base import randomness
from evenstep.classes.targets import Targets
from evenstep.datasets.pipeline import reader
from evenstep.datasets.pipeline.feeds import TrainingFeed
from evenstep.datasets.preprocessing.chain import Preprocessing
from evenstep.datasets.preprocessing.mixing import Mixing
from evenstep.models.tasks.registry import build_task
from evenstep.settings.train import TrainSettings
from tests.harness import assert_equal_steps, assert_identical_runs, config, evenstep, opened, user_error
from tests.samples import numbered_record, write_shard

SEEDS = randomness.seeds_at(0, tf.range(600))


def shares_of(mixing):
    return tf.map_fn(tf.function(mixing.draw_shares), SEEDS, fn_output_signature=tf.float32)


def test_shares_follow_the_beta_distribution():
    blended, cut = shares_of(Mixing(0.2, 2.0)).numpy().T
    assert scipy.stats.kstest(cut, scipy.stats.beta(2, 2).cdf).pvalue > 0.01
    for level in (0.6, 0.9, 0.99):
        assert (blended > level).mean() == pytest.approx(2 * scipy.stats.beta(0.2, 0.2).sf(level), abs=0.06)


@pytest.mark.parametrize(("mixup", "cutmix"), [(1.0, 0.0), (0.0, 1.0), (1.0, 1.0)])
def test_label_weights_are_the_true_shares_of_the_pixels(mixup, cutmix):
    mixing, labels = Mixing(mixup, cutmix), tf.range(600) % 3
    images = tf.broadcast_to(tf.one_hot(labels, 3)[:, None, None], [600, 10, 14, 3])
    arguments = (images, labels, SEEDS, shares_of(mixing))
    mixed, targets = tf.function(mixing, jit_compile=True, autograph=False)(*arguments)
    np.testing.assert_allclose(tf.reduce_mean(mixed, [1, 2]), targets.dense(3), atol=1e-5)
    np.testing.assert_allclose(mixing(*arguments)[0], mixed, atol=1e-6)
    is_cut = np.isin(mixed, [0, 1]).all(axis=(1, 2, 3))
    assert is_cut.mean() == pytest.approx(cutmix / (mixup + cutmix), abs=0.06)
    if not mixup:
        assert np.mean(targets.weights[:, 0]) > 0.6  # The boxes average a half, before the border clips them.


def test_a_masked_record_is_nobodys_partner():
    _, targets = Mixing(1, 1)(tf.ones([4, 9, 9, 1]), tf.range(4), SEEDS[:4], tf.fill([4, 2], 0.5), tf.range(4) != 1)
    assert (targets.weights[:, 0] == 1).numpy().tolist() == [False, False, True, False]


def test_arcface_gives_each_class_of_a_mixed_image_its_own_margin():
    options = {"backbone": "resnet_tiny", "delg_embedding_layer_dim": 8, "delg_arcface_margin": 0.5}
    task = build_task(TrainSettings(delg_global_features=True, num_classes=5, image_size=32, **options), 3)
    images, classes = tf.random.stateless_normal([2, 32, 32, 3], [1, 2]), tf.constant([[0, 3], [4, 1]])

    def loss(targets):
        return task.training_values(images, targets, SEEDS[0], tf.constant(False))["loss/total"]

    expected = 0.7 * loss(Targets.of(classes[:, 0])) + 0.3 * loss(Targets.of(classes[:, 1]))
    np.testing.assert_allclose(loss(Targets(classes, tf.constant([[0.7, 0.3]] * 2))), expected, rtol=1e-5)


@pytest.fixture
def feed_of(tmp_path):
    records = opened(write_shard(tmp_path / "shard", map(numbered_record, range(20))))
    preprocessing = Preprocessing("decode|resize(8)|cutout(4, 'noise')", "pp_train", 8)
    return lambda **options: TrainingFeed.for_run(records, preprocessing, TrainSettings(shuffle_block=1, **options))


def first_batches(feed, count, step=0, host=0, hosts=1):
    return list(feed.batches(step, tf.distribute.InputContext(hosts, host, hosts)).take(count))


@pytest.mark.slow
def test_copies_follow_the_plain_order_differ_and_survive_any_cut_among_hosts(feed_of):
    feed = feed_of(batch_size=12, augment_repeats=3, mixup_alpha=1)
    for batch, plain in zip(first_batches(feed, 7), first_batches(feed_of(batch_size=4), 7), strict=True):
        assert batch["labels"].numpy().tolist() == np.repeat(plain["labels"], 3).tolist()
        assert len({image.tobytes() for image in batch["images"].numpy()}) == 12
    shares = [first_batches(feed, 1, step=6, host=host, hosts=3)[0] for host in range(3)]
    assert all(np.array_equal(np.concatenate([share[key] for share in shares]), batch[key]) for key in batch)
    classes = feed.preprocess_on_device(batch)[1].classes.numpy()
    assert (classes[:, 0] != classes[:, 1]).all()


def test_copies_are_read_once(tmp_path, monkeypatch):
    counts, read_spans = [], reader.RecordReader._read_spans
    monkeypatch.setattr(reader.RecordReader, "_read_spans", lambda *a: counts.extend(a[3].numpy()) or read_spans(*a))
    records = opened(write_shard(tmp_path / "shard", map(numbered_record, range(20))))
    assert len(reader.RecordReader(records).read(tf.repeat(tf.constant([9, 2], tf.int64), 4))) == 8 and sum(counts) == 2


def test_one_share_a_step_on_request(feed_of):
    first, second = (
        each["shares"][:, 0].numpy() for each in first_batches(feed_of(mixup_alpha=1, mix_per_step=True), 2)
    )
    assert len(set(first)) == len(set(second)) == 1 and first[0] != second[0]


def test_batches_that_cannot_hold_the_copies_or_a_partner_are_refused(mlp, tmp_path):
    assert "such as 9" in user_error(logdir=tmp_path, augment_repeats=3, **mlp)
    assert "--micro_batch_size" in user_error(logdir=tmp_path, cutmix_alpha=1, micro_batch_size=1, **mlp)


@pytest.mark.slow
def test_a_fully_augmented_run_resumes_exactly_and_takes_equal_steps_anywhere(mlp, tmp_path):
    flags = mlp | {
        "pp_train": "decode|inception_crop(8)|flip_lr|randaug(1, 1)|color_jitter(0.3)|gridmask|value_range|cutout(3)",
        **{"mixup_alpha": 0.4, "cutmix_alpha": 1, "augment_repeats": 2, "batch_size": 16, "micro_batch_size": 4},
        **{"max_iters": None, "epochs": 0.6, "save_interval": 1},
    }
    evenstep(logdir=tmp_path / "whole", **flags)
    assert config(tmp_path / "whole")["max_iters"] == 3  # 41 examples, 8 a step.
    for index in shutil.copytree(tmp_path / "whole", tmp_path / "parts").glob("delf_tf2-ckpt/ckpt-[23].index"):
        index.unlink()
    assert "resuming from step 1" in evenstep(logdir=tmp_path / "parts").err
    assert_identical_runs(tmp_path / "parts", tmp_path / "whole")
    evenstep(logdir=tmp_path / "elsewhere", num_devices=2, jit_compile=True, augment_on="device", **flags)
    assert_equal_steps(tmp_path / "elsewhere", tmp_path / "whole")
