"""Each source of weights."""

import json
import re
import shutil

import h5py
import ml_dtypes
import numpy as np
import pytest
import tensorflow as tf
import tf_keras
from PIL import Image

from evenstep.datasets.preprocessing.op_strings import for_any_size
from evenstep.inference.model import open_model
from evenstep.inference.weight_sources import open_weights
from evenstep.models.tasks.registry import build_task
from evenstep.models.weight_names import named_weights
from evenstep.models.weights import hub
from evenstep.planning.teacher import open_teacher
from evenstep.settings.inference import ModelChoice
from evenstep.settings.layers import TrainRequest
from evenstep.settings.train import TrainSettings
from tests.harness import (
    SHARED_DATA,
    assert_close,
    assert_identical_runs,
    checkpoint,
    config,
    dry_run,
    edit_json,
    evenstep,
    needs_shared_data,
    printed,
    quick_run,
    slow_cases,
    tensors,
    user_error,
)
from tests.numpy_vit import numpy_vit
from tests.samples import write_photos

RESNET18 = "hf:timm/resnet18.a1_in1k"
PIXELS = np.random.default_rng(0).integers(0, 256, (2, 64, 64, 3), np.uint8)


def normalised(model, pixels):
    return model.preprocessing.preprocess_on_device(tf.constant(pixels), tf.zeros([len(pixels), 3], tf.int32))


@needs_shared_data
@pytest.mark.parametrize(
    "name", ["timm/resnet18.a1_in1k", "timm/resnet50.a1_in1k", "google/vit-base-patch16-224", "facebook/dinov2-small"]
)
def test_hub_models_match_their_own_libraries(name):
    reference, model = (
        np.load(SHARED_DATA / "pretrained/reference_outputs.npz"),
        open_model(ModelChoice(init_from=f"hf:{name}")),
    )
    keys = [key for key in reference if key.startswith(name.replace("/", "--"))]
    assert keys
    for key in keys:
        compute = model.task if key.endswith(":logits") else model.task.features
        np.testing.assert_allclose(compute(normalised(model, reference["images"])), reference[key], rtol=0, atol=1e-3)


@needs_shared_data
def test_predict_resizes_as_timm_does_and_names_the_classes():
    paths, model = sorted(SHARED_DATA.glob("flowers/dais*/*.jpg"))[:12], open_model(ModelChoice(init_from=RESNET18))

    def as_timm(path):
        image = Image.open(path).convert("RGB")
        image = image.resize([int(235 * side / min(image.size)) for side in image.size], Image.Resampling.BICUBIC)
        left, top = (round((side - 224) / 2) for side in image.size)
        return np.asarray(image.crop((left, top, left + 224, top + 224)))

    expected = model.task.probabilities(normalised(model, np.stack([as_timm(path) for path in paths]))).numpy()
    rows = printed("predict", init_from=RESNET18, images=",".join(map(str, paths)), batch_size=5)
    assert [row["class_index"] for row in rows] == expected.argmax(axis=1).tolist()
    assert np.abs([row["score"] for row in rows] - expected.max(axis=1)).mean() < 0.02
    assert sum(row["label"] == "daisy" for row in rows) >= 8


@pytest.fixture
def local_resnet(hub_models, tmp_path):
    return shutil.copytree(hub_models / RESNET18.removeprefix(hub.PREFIX), tmp_path / "model")


@pytest.mark.slow
def test_fine_tuning_a_frozen_backbone_needs_its_source_only_once(local_resnet, records, tmp_path):
    flags = {
        "recipe": "finetune",
        "adapt": "none",
        "init_from": local_resnet,
        "train_file_pattern": records / "train-*",
    }
    flags |= {"logdir": tmp_path / "run", "image_size": 32, "batch_size": 4, "max_iters": 3, "freeze": "backbone"}
    signed = "decode|resize(32)|value_range(-1, 1)"
    assert "expect vgg_value_range" in user_error(**flags, **dict.fromkeys(["pp_train", "pp_eval"], signed))
    assert "expect 3 channels" in user_error(**flags, **dict.fromkeys(["pp_train", "pp_eval"], "decode(1)|resize(32)"))
    assert "need --backbone=resnet18" in user_error(backbone="resnet50", **flags)
    assert "variant=torchvision" in user_error(backbone_options="variant=delf", **flags)
    result = quick_run(stop_at=2, **flags)
    assert (
        "100 tensors (11,186,112 values) loaded; new: head" in result.err and "11,176,512 of them frozen" in result.err
    )
    assert 'resize_small(42, "bicubic", antialias=True)|central_crop(32)|vgg' in config(tmp_path / "run")["pp_eval"]

    source = {
        name: each.numpy()
        for name, each in named_weights(open_model(ModelChoice(init_from=str(local_resnet))).task).items()
    }
    shutil.rmtree(local_resnet)
    quick_run(**flags)
    trained = tensors(tmp_path / "run/delf_weights")
    assert all(np.array_equal(trained[name], source[name]) for name in source if name.startswith("backbone/"))
    assert [key for key in checkpoint(tmp_path / "run", 3) if "SLOT" in key and "backbone" in key] == []


@pytest.mark.usefixtures("stand_in_hub")
def test_unusable_sources_are_explained(local_resnet, photos, tmp_path):
    def message(source):
        return user_error("predict", init_from=source, images=photos)

    assert "hf:OWNER/NAME" in message("timm/resnet18.a1_in1k")
    assert "no classifier" in message("hf:facebook/dinov2-small")
    (tmp_path / "a.pth").write_bytes(b"\x80\x02cos\nsystem\n")
    assert "pickle" in message(tmp_path / "a.pth")
    np.savez(tmp_path / "a.npz", **{"embedding/kernel": np.array([{}])})
    assert "allow_pickle" in message(tmp_path / "a.npz")
    (local_resnet / hub.WEIGHTS).write_bytes((local_resnet / hub.WEIGHTS).read_bytes()[:9999])
    assert "damaged" in message(local_resnet)
    (local_resnet / hub.WEIGHTS).unlink()
    assert "no model.safetensors" in message(local_resnet)
    (local_resnet / hub.CONFIG).write_text('{"architecture": "swin_tiny"}')
    assert "swin_tiny" in message(local_resnet)


@pytest.mark.slow
def test_a_run_starts_from_another_and_keeps_the_heads_that_fit(delg_run, records, tmp_path):
    flags = {"init_from": delg_run, "batch_size": 4, "max_iters": 1, "initial_lr": 0, "freeze": "bn"}
    result = quick_run(logdir=tmp_path / "same", train_file_pattern=records / "train-*", **flags)
    assert "new:" not in result.err and "DELG on resnet_tiny at 32 px" in result.err
    assert_close(tensors(tmp_path / "same/delf_weights"), tensors(delg_run / "delf_weights"), 0)

    evenstep("build", source=write_photos(tmp_path / "in", dict.fromkeys("xyz", 2)), output_directory=tmp_path / "data")
    flags |= {"train_file_pattern": tmp_path / "data/train-*", "init_from": delg_run / "delf_tf2-ckpt/ckpt-3"}
    result = quick_run(logdir=tmp_path / "other", image_size=40, **flags)
    assert "new: attn_classification, cosine_weights\n" in result.err
    assert "resize(40)" in config(tmp_path / "other")["pp_eval"]


@needs_shared_data
@pytest.mark.parametrize("prefix", ["delf_weights", "delf_tf2-ckpt/ckpt-5"])
def test_files_with_the_delf_trainers_keys_load_whole(tmp_path, prefix):
    rows = [line.split("\t") for line in (SHARED_DATA / "pretrained/delf_weights_keys.tsv").read_text().splitlines()]
    theirs = {key: tf.fill(json.loads(shape), number / 999) for number, (key, shape) in enumerate(rows[1:])}
    names = [("model/" if "ckpt" in prefix else "") + key for key in theirs]
    tf.raw_ops.SaveV2(
        prefix=str(tmp_path / prefix),
        tensor_names=names,
        shape_and_slices=[""] * len(names),
        tensors=[*theirs.values()],
    )
    model = open_model(ModelChoice(init_from=str(tmp_path)))
    loaded = {f"{name}/.ATTRIBUTES/VARIABLE_VALUE": each.numpy() for name, each in named_weights(model.task).items()}
    assert loaded.keys() == theirs.keys() and all(np.array_equal(loaded[key], theirs[key]) for key in theirs)


@pytest.fixture(scope="module")
def keras_resnet(tmp_path_factory):
    network, random = (
        tf_keras.applications.ResNet50(weights=None, include_top=False, pooling="avg"),
        np.random.default_rng(0),
    )
    for weight in network.weights:
        if weight.shape.rank == 1:
            weight.assign_add(random.uniform(-0.2, 0.2, weight.shape))
    network.save_weights(path := tmp_path_factory.mktemp("keras") / "today.h5")
    return network, path


def test_todays_keras_file_gives_kerass_outputs(keras_resnet):
    network, path = keras_resnet
    expected = network(tf_keras.applications.resnet50.preprocess_input(PIXELS.astype(np.float32))).numpy()
    model = open_model(ModelChoice(init_from=str(path)))
    np.testing.assert_allclose(model.task.features(normalised(model, PIXELS)), expected, atol=1e-4 * expected.max())


@pytest.mark.slow
def test_the_old_keras_naming_gives_the_same_weights_in_delfs_network(keras_resnet, records, tmp_path):
    def old_name(name):
        if match := re.fullmatch(r"conv(\d)_block(\d)_(\d)_(conv|bn)", name):
            branch = ["1", "2a", "2b", "2c"][int(match[3])]
            return f"{'res' if match[4] == 'conv' else 'bn'}{match[1]}{'abcdef'[int(match[2]) - 1]}_branch{branch}"
        return {"conv1_conv": "conv1", "conv1_bn": "bn_conv1"}.get(name, name)

    with h5py.File(tmp_path / "old.h5", "w") as file:
        file.attrs["layer_names"] = [np.bytes_(old_name(layer.name)) for layer in keras_resnet[0].layers]
        for layer in keras_resnet[0].layers:
            group = file.create_group(old_name(layer.name))
            group.attrs["weight_names"] = names = [np.bytes_(f"{9 - n}:0") for n in range(len(layer.weights))]
            group.update(zip(map(bytes.decode, names), layer.get_weights(), strict=True))
    flags = {"task": "classify", "image_size": 32, "batch_size": 2, "max_iters": 1, "freeze": "backbone"}
    dry_run(
        logdir=tmp_path / "run",
        imagenet_checkpoint=tmp_path / "old.h5",
        train_file_pattern=records / "train-*",
        **flags,
    )
    assert config(tmp_path / "run")["backbone_options"] == "variant=delf"
    today, saved = (
        named_weights(open_model(ModelChoice(init_from=str(keras_resnet[1]))).task),
        tensors(tmp_path / "run/delf_weights"),
    )
    assert all(np.array_equal(saved[name], today[name]) for name in today if name.startswith("backbone/"))


def as_big_vision(weights, is_original):
    """The original's modules are numbered on through each block, and big_vision's by kind."""
    numbers = (2, 1, 3) if is_original else (1, 0, 0)
    words = {"norm1": "LayerNorm_0", "norm2": f"LayerNorm_{numbers[0]}", "gamma": "scale", "beta": "bias"}
    words |= {part: f"MultiHeadDotProductAttention_{numbers[1]}/{part}" for part in ("query", "key", "value", "out")}
    words |= {f"mlp{n + 1}": f"MlpBlock_{numbers[2]}/Dense_{n}" for n in (0, 1)}
    words |= {f"encoder{n}": f"Transformer/encoderblock_{n}" for n in (0, 1)}
    words |= {"patches": "embedding", "norm": "Transformer/encoder_norm", "token": "cls"}
    arrays = {}
    for name, value in weights.items():
        if re.search("query|key|value", name):
            value = value.reshape(*value.shape[:-1], 4, -1)
        value = value.reshape(4, -1, 32) if name.endswith("out/kernel") else value
        arrays["/".join(words.get(part, part) for part in name.removeprefix("backbone/").split("/"))] = value
    if is_original:
        rows = [arrays.pop("token_position")[None], arrays.pop("positions").reshape(-1, 32)]
        arrays |= {
            "Transformer/posembed_input/pos_embedding": np.concatenate(rows)[None],
            "cls": arrays["cls"][None, None],
        }
    return arrays


@pytest.mark.parametrize("form", slow_cases(["original", "looped", "scanned"], lambda form: form == "original"))
def test_big_visions_files(form, mlp, tmp_path):
    options = "pool=token,token_position=true" if form == "original" else "positions=sincos2d,pre_logits=true"
    settings = TrainSettings(task="classify", backbone="vit_mu16", image_size=64, num_classes=5)
    task = build_task(TrainSettings(**vars(settings) | {"backbone_options": f"depth=2,{options}"}), 3)
    weights = {name: (each.numpy() + 0.01).astype(ml_dtypes.bfloat16) for name, each in named_weights(task).items()}
    arrays = as_big_vision(weights, form == "original")
    for name in [name for name in arrays if "block_0" in name and form == "scanned"]:
        arrays[name.replace("block_0", "block")] = np.stack(
            [arrays.pop(name), arrays.pop(name.replace("block_0", "block_1"))]
        )
    others = {} if form == "original" else {"opt/0/count": 3}
    np.savez(
        tmp_path / "vit.npz", **{("params/" if others else "") + name: each for name, each in arrays.items()}, **others
    )

    model = open_model(ModelChoice(init_from=str(tmp_path / "vit.npz")))
    expected = numpy_vit({name: each.astype(float) for name, each in weights.items()}, PIXELS / 127.5 - 1, heads=4)
    np.testing.assert_allclose(model.task(normalised(model, PIXELS)), expected, atol=1e-4)
    if form == "original":
        flags = mlp | {"backbone": None, "image_size": 32, "init_from": tmp_path / "vit.npz"}
        assert "positions resized from 4 x 4 to 2 x 2" in quick_run(logdir=tmp_path / "whole", **flags).err
        quick_run(logdir=tmp_path / "parts", stop_at=3, **flags)
        quick_run(logdir=tmp_path / "parts", **flags)
        assert_identical_runs(tmp_path / "parts", tmp_path / "whole")
        assert "heads=4, not 2" in user_error(logdir=tmp_path / "a", backbone_options="heads=2", **flags)
        del arrays["Transformer/encoderblock_1/LayerNorm_0/bias"]
        np.savez(tmp_path / "vit.npz", **arrays)
        assert "encoder1/norm1/beta is missing" in user_error(logdir=tmp_path / "lacking", **flags)


def test_our_weights_are_not_taken_for_the_delf_trainers(delg_run, photos, tmp_path):
    for path in delg_run.glob("delf_weights.*"):
        shutil.copy(path, tmp_path)
    (tmp_path / "config.json").write_text("{}")
    assert "their run's config.json" in user_error("predict", init_from=tmp_path / "delf_weights", images=photos)


def test_what_a_delf_checkpoint_does_not_tell_is_printed_and_can_be_overridden(tmp_path, capsys):
    settings = TrainSettings(backbone="resnet18", image_size=32, num_classes=2, delg_global_features=True)
    prefix = tf.train.Checkpoint(root=build_task(settings, 3)).write(tmp_path / "delf_weights")
    model = open_model(ModelChoice(init_from=prefix, request=TrainRequest({"image_size": 32, "block3_strides": False})))
    said = capsys.readouterr().err
    assert "--delg_gem_power=3.0" in said and "--block3_strides" not in said and not model.settings.block3_strides
    open_teacher(TrainSettings(teacher=prefix))
    assert "Each flag overrides" in said and "Flags do not reach a --teacher" in capsys.readouterr().err


def test_a_runs_strings_are_read_by_their_syntax(released):
    text = "decode(precise=True, channels=1)|resize_long(16)|pad_to_shape((16, 16, 1), 16)|central_crop(crop_size=8)"
    assert for_any_size(text + "|onehot(16)|cutout(16)", 8) == (
        "decode(precise=True, channels=1)|resize_long({image_size/0.5})|"
        "pad_to_shape(({image_size/0.5}, {image_size/0.5}, 1), 16)|central_crop(crop_size={image_size})|cutout(16)"
    )
    edit_json(released / "classifier/config.json", pp_eval=text)
    assert open_weights(str(released / "classifier")).channels == 1


def test_flags_override_what_weights_suggest_but_not_a_run(released):
    flags = {"images": released / "photos/red/0.jpg", "delg_gem_power": 2, "image_size": 24}
    assert printed("predict", ckpt_path=released / "delg", **flags) != printed(
        "predict", init_from=released / "delg", images=flags["images"]
    )
    assert "goes with --init_from" in user_error("predict", logdir=released / "delg", **flags)
