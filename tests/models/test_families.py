"""Each family of timm and Transformers against what its library computed. references/make.py remakes the references."""

import json
import re
import zlib
from pathlib import Path

import huggingface_hub
import numpy as np
import pytest
import tensorflow as tf
from PIL import Image
from safetensors.numpy import save_file

from evenstep.inference.model import open_model
from evenstep.inference.weight_sources import open_weights
from evenstep.models.weights import hub
from evenstep.models.weights.pytorch import efficientnets, timm_vits
from evenstep.settings.inference import ModelChoice
from evenstep.settings.layers import TrainRequest
from tests.harness import (
    SHARED_DATA,
    edit_json,
    evenstep,
    needs_shared_data,
    printed,
    quick_run,
    slow_cases,
    user_error,
)
from tests.models.references.made_up import made_up_images, made_up_tensors

REFERENCES = Path(__file__).parent / "references"
CASES = sorted(f"{path.parent.name}/{path.stem}" for path in REFERENCES.glob("*/*.json"))
QUICK = (
    *("transformers/clip", "transformers/siglip", "transformers/dinov2_registers", "transformers/convnext"),
    "timm/vit_so150m_patch16_reg4_map_256",
)
ONE_OF_EACH = (
    "transformers/siglip",
    "transformers/dinov2_registers",
    "timm/convnextv2_atto",
    "timm/mobilenetv3_small_050",
)


def read(name):
    return json.loads((REFERENCES / f"{name}.json").read_text())


def write_model(case, folder):
    reference = read(case)
    folder.mkdir(exist_ok=True)
    for name, document in reference["documents"].items():
        (folder / name).write_text(json.dumps(document))
    for name, shapes in reference["shapes"].items():
        save_file(made_up_tensors(shapes, reference["zeros"]), folder / name)
    return folder


def outputs_of(model, pixels):
    return (model.task if model.classifies else model.task.features)(model.normalise(tf.constant(pixels))).numpy()


def assert_matches(actual, expected):
    """To a thousandth of what tells the two images apart, so that biases alone cannot pass."""
    np.testing.assert_allclose(actual, expected, rtol=0, atol=min(1e-4, 1e-3 * np.abs(np.subtract(*expected)).max()))


@pytest.mark.parametrize("case", slow_cases(CASES, lambda case: case not in QUICK))
def test_a_model_computes_what_its_library_does(case, tmp_path):
    model = open_model(ModelChoice(init_from=str(write_model(case, tmp_path))))
    for size, expected in read(case)["outputs"].items():
        assert_matches(outputs_of(model, made_up_images(*map(int, size.split("x")))), expected)


@pytest.mark.slow
def test_positions_are_resized_on_loading_as_they_are_in_a_call(tmp_path):
    source, pixels = str(write_model("transformers/dinov2_registers", tmp_path)), made_up_images(24, 24)
    whole, small = (
        open_model(ModelChoice(init_from=source, request=TrainRequest({"image_size": n}))) for n in (40, 24)
    )
    assert small.task.backbone.positions.shape[0] == 3
    assert_matches(outputs_of(small, pixels), outputs_of(whole, pixels))


@needs_shared_data
def test_siglip_describes_real_photos_as_transformers_does():
    model, expected = open_model(ModelChoice(init_from="hf:google/siglip-base-patch16-224")), read("siglip_photos")
    paths = [SHARED_DATA / "flowers" / name for name in expected]
    pixels = np.stack([Image.open(path).resize((224, 224), Image.Resampling.BICUBIC) for path in paths])
    np.testing.assert_allclose(outputs_of(model, pixels), [*expected.values()], rtol=0, atol=1e-3)

    # With evenstep's own resizing, which rounds down where Pillow rounds to the nearest value.
    ours = outputs_of(
        model, np.stack([model.preprocessing(tf.constant(path.read_bytes()), tf.zeros(3, tf.int32)) for path in paths])
    )
    cosines = tf.nn.l2_normalize(ours, axis=1).numpy() * tf.nn.l2_normalize([*expected.values()], axis=1).numpy()
    assert cosines.sum(axis=1).min() > 0.995


@needs_shared_data
@pytest.mark.parametrize("name", read("published_photos"))
def test_published_weights_give_their_librarys_outputs_for_real_photos(name):
    try:
        huggingface_hub.hf_hub_download(name, hub.CONFIG)
    except (huggingface_hub.errors.HfHubHTTPError, huggingface_hub.errors.LocalEntryNotFoundError) as error:
        if getattr(getattr(error.__cause__ or error, "response", None), "status_code", 0) not in (403, 404):
            raise
        pytest.skip("this mirror of the Hub says that it does not serve this model")
    expected = read("published_photos")[name]
    photos = (Image.open(SHARED_DATA / "flowers" / path) for path in expected)
    pixels = np.stack([each.resize((224, 224), Image.Resampling.BICUBIC) for each in photos])
    model = open_model(ModelChoice(init_from=f"hf:{name}", request=TrainRequest({"image_size": 224})))
    np.testing.assert_allclose(outputs_of(model, pixels)[:, :48], [*expected.values()], rtol=0, atol=1e-3)


def test_the_name_of_every_timm_vit_that_is_taken_gives_its_definition():
    taken = {name: each for name, each in read("timm_definitions").items() if re.fullmatch(timm_vits.NAMES, name)}
    assert len(taken) > 120 and {name: [*timm_vits.definition_of(name)] for name in taken} == taken


def convolutions(plan):
    """The outputs, kernel and stride of each."""
    yield (inputs := plan.stem), 3, 2
    for block in plan.blocks:
        inner = block.expanded or (block.width if block.is_fused else inputs)
        yield from [(inner, 1, 1)] * bool(block.expanded and not block.is_fused)
        yield inner, block.kernel, block.stride
        yield from [(block.squeezed, 1, 1), (inner, 1, 1)] * bool(block.squeezed)
        yield from [(block.width, 1, 1)] * bool(block.expanded or not block.is_fused)
        inputs = block.width
    yield from ((width, 1, 1) for width in (plan.top, plan.pre_logits) if width)


def test_every_efficientnet_and_mobilenet_that_is_taken_has_timms_convolutions():
    taken = {name: each for name, each in read("timm_definitions").items() if re.fullmatch(efficientnets.NAMES, name)}
    ours = {name: zlib.crc32(repr([*convolutions(efficientnets.plan_of(name)[0])]).encode()) for name in taken}
    assert len(taken) > 40 and ours == taken


@pytest.mark.slow
@pytest.mark.parametrize("case", ONE_OF_EACH)
def test_a_family_trains_in_both_tasks_and_is_indexed_and_exported(case, records, photos, tmp_path):
    flags = {"init_from": write_model(case, tmp_path / "model"), "train_file_pattern": records / "train-*"}
    flags |= {"image_size": 32, "batch_size": 4, "max_iters": 2, "drop_path": 0.2}
    for recipe, adapt in (("finetune", None), ("finetune_delg", "none")):
        quick_run(recipe=recipe, adapt=adapt, logdir=tmp_path / recipe, **flags)
    # A TFLite file and a SavedModel. Each export is loaded again and compared with the model.
    evenstep("export", logdir=tmp_path / "finetune", export_path=tmp_path / "classifier.tflite")
    evenstep("export", logdir=tmp_path / "finetune_delg", export_path=tmp_path / "features")
    some = sorted(photos.glob("*/*"))[::20]
    evenstep("index", init_from=flags["init_from"], images=",".join(map(str, some)), index_path=tmp_path / "index")
    [row] = printed("search", index_path=tmp_path / "index", images=some[1], top_k=1)
    assert row["results"][0]["path"] == str(some[1])


@pytest.fixture
def sharded(tmp_path):
    return write_model("transformers/clip", tmp_path / "model")


def refusal(source):
    return user_error("predict", init_from=source, images=".")


def shards(folder, prefix):
    listed = json.loads((folder / hub.SHARD_INDEX).read_text())["weight_map"]
    return sorted({shard for name, shard in listed.items() if name.startswith(prefix)})


def test_any_file_of_a_sharded_model_names_it(sharded):
    names = open_weights(str(sharded)).tensors.keys()
    assert len(shards(sharded, "vision_model")) > 1
    for file in (hub.SHARD_INDEX, shards(sharded, "vision_model")[1]):
        assert open_weights(str(sharded / file)).tensors.keys() == names


def test_a_bad_shard_is_named_and_one_of_the_text_model_is_not_needed(sharded):
    listed = json.loads((sharded / hub.SHARD_INDEX).read_text())["weight_map"]
    edit_json(sharded / hub.SHARD_INDEX, weight_map=listed | {"text_model.other": "absent.safetensors"})
    assert "backbone/projection/kernel" in open_weights(str(sharded)).tensors
    shard = sharded / shards(sharded, "vision_model")[-1]
    shard.write_bytes(shard.read_bytes()[:-1])
    assert f"{shard.name} is damaged" in refusal(sharded)
    shard.unlink()
    assert f"has no {shard.name}" in refusal(sharded)
    edit_json(sharded / hub.SHARD_INDEX, weight_map=dict.fromkeys(listed, "../other/model.safetensors"))
    assert "model's own folder" in refusal(sharded)


def test_an_image_processor_may_lie_within_a_whole_processor(sharded):
    expected, processor = open_weights(str(sharded)).suggested, sharded / hub.PREPROCESSOR
    (sharded / "processor_config.json").write_text(json.dumps({"image_processor": json.loads(processor.read_text())}))
    processor.unlink()
    assert open_weights(str(sharded)).suggested == expected and expected["image_size"] == 40
    (sharded / "processor_config.json").write_text("{}")
    assert f"has no {hub.PREPROCESSOR}" in refusal(sharded)


def test_clips_projection_is_no_classifier_in_timm_either(tmp_path):
    projecting = open_weights(str(write_model("timm/vit_base_patch32_clip_quickgelu_224", tmp_path)))
    assert projecting.num_classes == 0 and "projection=5" in projecting.required["backbone_options"]
    assert open_weights(str(write_model("timm/vit_base_patch16_clip_224", tmp_path))).num_classes == 5


@pytest.mark.parametrize(
    ("case", "changes", "named"),
    [
        ("transformers/siglip", {"vision_config": {"hidden_act": "relu"}}, "hidden_act='relu'"),
        ("transformers/clip", {"vision_config_dict": {"num_hidden_layers": 3}}, "num_hidden_layers=3"),
        ("transformers/dinov2_registers", {"use_swiglu_ffn": True}, "use_swiglu_ffn=True"),
        ("transformers/convnext", {"patch_size": 2}, "patch_size=2"),
        ("timm/convnext_tiny", {"architecture": "convnext_tiny_hnf"}, "convnext_tiny_hnf"),
        ("timm/convnext_tiny", {"model_args": {"norm_layer": "rmsnorm"}}, "norm_layer='rmsnorm'"),
        ("timm/vit_base_patch16_224", {"global_pool": "max"}, "global_pool='max'"),
        ("timm/vit_base_patch16_224", {"model_args": {"pool_include_prefix": True}}, "pool_include_prefix"),
        ("timm/mobilenetv3_small_050", {"model_args": {"bn_eps": 0.1}}, "bn_eps=0.1"),
    ],
)
def test_what_would_compute_something_else_is_refused_by_name(case, changes, named, tmp_path):
    edit_json(write_model(case, tmp_path) / hub.CONFIG, **changes)
    assert named in refusal(tmp_path)
