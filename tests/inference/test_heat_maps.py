"""Heat maps show where a model looked."""

import numpy as np
import pytest
import tensorflow as tf
from PIL import Image

import evenstep_api
from evenstep.datasets.photos.photo import Photo
from evenstep.datasets.preprocessing.chain import Preprocessing
from evenstep.inference.heat_maps import heat_encoder
from evenstep.inference.model import TrainedModel, open_model
from evenstep.models.backbones.registry import find_backbone
from evenstep.models.tasks.registry import build_task
from evenstep.settings.inference import ModelChoice
from tests.harness import SHARED_DATA, needs_shared_data, printed, slow_cases, user_error
from tests.models.test_backbones import STEPPED, is_large
from tests.parts import CPU, settings_for

CORNERS = [(0, 0), (0, 1), (1, 0), (1, 1)]


def model_of(backbone, side, **flags):
    settings = settings_for(**{"task": "classify", "backbone": backbone, "image_size": side} | flags)
    view = Preprocessing(f"decode|resize({side})|value_range(-1, 1)", "pp_eval", side)
    return TrainedModel("it", settings, ["a", "b", "c"], build_task(settings, 3), find_backbone(settings), view, CPU)


def planted(count, side, seed):
    """Grey noise, with a red, green or blue square in one quarter."""
    random = np.random.default_rng(seed)
    images, labels, corners = random.integers(100, 156, (count, side, side, 3), np.uint8), np.arange(count) % 3, []
    for image, label in zip(images, labels, strict=True):
        corners.append(CORNERS[random.integers(4)])
        top, left = np.array(corners[-1]) * side // 2 + side // 8
        image[top : top + side // 4, left : left + side // 4] = 255 * np.eye(3)[label]
    return images, labels, corners


def heats(model, images):
    return [each.heat for each in heat_encoder(model, 8).encode([Photo.of(each) for each in images])]


def hottest_corner(heat):
    fine = np.asarray(Image.fromarray(heat.clip(0)).resize((32, 32), Image.Resampling.BILINEAR))
    return CORNERS[fine.reshape(2, 16, 2, 16).sum(axis=(1, 3)).argmax()]


@pytest.mark.parametrize("backbone", ["convnet", "mlp", "vit_mu8"])
def test_a_map_finds_a_planted_patch(backbone):
    model, (images, labels, _) = model_of(backbone, 32), planted(24, 32, seed=0)
    optimizer, weights = tf.compat.v1.train.AdamOptimizer(3e-3), model.task.trainable_variables

    @tf.function(autograph=False)
    def step():
        with tf.GradientTape() as tape:
            logits = model.task(tf.constant(images / 127.5 - 1, tf.float32), True, tf.zeros([3], tf.int32))
            loss = tf.nn.sparse_softmax_cross_entropy_with_logits(labels, logits)
        optimizer.apply_gradients(zip(tape.gradient(loss, weights), weights, strict=True))

    for _ in range(25):
        step()
    new, _, corners = planted(12, 32, seed=1)
    assert [*map(hottest_corner, heats(model, new))] == corners


@pytest.mark.parametrize("backbone", slow_cases([*STEPPED, "vit_ti16"], lambda name: is_large(name) or "ti16" in name))
def test_every_family_has_a_map_that_changes_with_the_weights(backbone):
    images, maps = planted(2, 64, seed=0)[0], []
    for seed in (0, 1):
        model = model_of(backbone, 64, seed=seed)
        if "net" in backbone:
            for layer in model.task.submodules:  # Untrained statistics would let the signal fade to nothing.
                layer.momentum = 0.0
            model.task(tf.constant(images / 127.5 - 1, tf.float32), training=True, seed=tf.zeros([3], tf.int32))
        maps.append(heats(model, images)[0])
    assert min(maps[0].shape) >= 4 and np.corrcoef(maps[0].ravel(), maps[1].ravel())[0, 1] < 0.95


@pytest.mark.parametrize("loss", ["softmax", "sigmoid"])
def test_a_certain_answer_has_a_map_too(loss):
    model, images = model_of("convnet", 32, loss=loss), planted(1, 32, seed=0)[0]
    model.task.head.bias.assign([200, 0, 0])
    assert heats(model, images)[0].any()


def test_delf_shows_its_attention_even_without_a_classifier():
    model = model_of("resnet_tiny", 64, task="delf", delg_global_features=True, descriptor_loss="supcon")
    images = planted(1, 64, seed=0)[0]
    attention = model.task(tf.constant(images / 127.5 - 1, tf.float32)).attention[0, ..., 0].numpy()
    assert not model.classifies and attention.std() > 0
    np.testing.assert_allclose(heats(model, images)[0], attention - attention.mean(), atol=1e-5)


def test_predict_names_a_picture_for_each_photo_and_replaces_only_its_own(small_delg_run, photos, tmp_path):
    flags = {"logdir": small_delg_run, "images": f"{photos}/*/0.jpg"}
    lines = printed("predict", **flags, heat_maps=tmp_path)
    paths = [line.pop("heat_map") for line in lines]
    assert sorted(paths) == sorted(map(str, tmp_path.iterdir())) and Image.open(paths[2]).size == (224, 224)
    assert lines == [pytest.approx(each, abs=1e-5) for each in printed("predict", **flags)]
    assert evenstep_api.load(small_delg_run).predict(lines[0]["path"], heat_maps=tmp_path)[0]["heat_map"] == paths[0]
    Image.new("RGB", (4, 4)).save(paths[0])
    assert "Choose another --heat_maps" in user_error("predict", **flags, heat_maps=tmp_path)


@needs_shared_data
@pytest.mark.parametrize(
    "weights", ["resnet18.a1_in1k", "mobilenetv3_large_100.ra_in1k", "vit_tiny_patch16_224.augreg_in21k_ft_in1k"]
)
def test_published_weights_look_at_a_planted_daisy(weights):
    daisy, images = Image.open(min((SHARED_DATA / "flowers/daisy").iterdir())).resize((100, 100)), []
    for row, column in CORNERS:
        images.append(Image.new("RGB", (256, 256), "grey"))
        images[-1].paste(daisy, (20 + 116 * column, 20 + 116 * row))
    assert [*map(hottest_corner, heats(open_model(ModelChoice(init_from=f"hf:timm/{weights}")), images))] == CORNERS
