"""The encoder and its views, which every command shares."""

import csv
import dataclasses
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf

import evenstep_api
from evenstep.base.tf_internals import without_fusing_ops
from evenstep.datasets.photos.finding import find_photos
from evenstep.datasets.photos.photo import Photo
from evenstep.exporting.verification import sample_photos
from evenstep.inference.describer import Describer
from evenstep.inference.encoder import Encoder
from evenstep.inference.model import open_model
from evenstep.inference.prediction import Predictor
from evenstep.inference.search_view import SearchView
from evenstep.models.tasks.delf import Delf
from evenstep.settings.inference import ModelChoice
from evenstep.trainer.distribute.cluster import Cluster
from tests.harness import evenstep
from tests.parts import CPU
from tests.shortcuts import unoptimised_graphs


def test_batches_and_new_sizes_share_one_trace_and_one_result(released, monkeypatch):
    traces, describe = [], Delf.describe_images
    monkeypatch.setattr(Delf, "describe_images", lambda task, images: traces.append(1) or describe(task, images))
    sizes = [(40, 40), (40, 60), (80, 80), (90, 30), (20, 30), (33, 33), (7, 300)]
    photos = [np.random.default_rng(n).integers(0, 256, (*size, 3), np.uint8) for n, size in enumerate(sizes)]
    describer = Describer(open_model(ModelChoice(logdir=str(released / "delg"))))
    with unoptimised_graphs():
        junk, *batched = describer.encode(map(Photo.of, [b"junk", *photos]))
        alone = [describer.embed([Photo.of(photo)])[0] for photo in photos]
    np.testing.assert_allclose(batched, alone, atol=1e-5)
    assert "not a JPEG" in junk and len(traces) == 1 and np.abs(alone[0] - alone[2]).max() > 1e-4


def test_photos_wait_for_others_of_their_shape_until_their_window_ends():
    sizes = [5, 2, 5, 9, 2, 1, *[5] * 10, 1]
    encoder = Encoder(CPU, None, None, batch_size=2, most_bytes=12)
    batches = [list(batch) for batch in encoder._batches((np.zeros(size),) for size in sizes)]
    assert batches[:3] == [[0, 2], [3], [1, 4]] and batches[-2:] == [[5], [16]]


@pytest.mark.parametrize(
    ("sides", "view", "expected"),
    [
        ((4000, 3000), {}, [213, 160]),
        ((1000, 1500), {}, [160, 240]),
        ((1370, 1000), {}, [213, 160]),
        ((1370, 1000), {"rounds_shapes": False}, [219, 160]),
        ((8000, 1000), {}, [640, 80]),
        ((1370, 1000), {"max_side": 137}, [137, 100]),
    ],
)
def test_the_size_for_search(sides, view, expected):
    assert SearchView(160, **view).sides(np.array(sides, float)).tolist() == expected


@pytest.mark.slow
@pytest.mark.parametrize("make", [Describer, lambda model: Predictor(model).encoder])
def test_any_number_of_devices_gives_the_same_bits_and_all_of_them_work(delg_run, photos, make):
    found = find_photos([str(photos)]) * 2
    one, three = (make(open_model(ModelChoice(logdir=str(delg_run)), devices)) for devices in (1, 3))
    np.testing.assert_array_equal([*one.encode(found)], [*three.encode(found)])
    for device, function in three._traces.items():
        assert {each.device[-5:] for each in function.captured_inputs if each.dtype == tf.resource} == {f"CPU:{device}"}
    assert len(three._traces) == 3


@pytest.mark.slow
def test_a_tpus_cores_get_fixed_shapes_and_give_the_same_descriptors(delg_run, photos):
    found, model = find_photos([f"{photos}/red/1*"]), open_model(ModelChoice(logdir=str(delg_run)), 2)
    on_tpu = Describer(dataclasses.replace(model, cluster=Cluster(model.cluster.strategy, "TPU")), scales=(0.7, 1))
    with unoptimised_graphs():
        np.testing.assert_allclose(on_tpu.embed(found), Describer(model, scales=(0.7, 1)).embed(found), atol=1e-5)
    compiled = tf.function(on_tpu.descriptors, jit_compile=True, autograph=False)
    assert compiled(tf.zeros([2, 32, 43, 3], tf.uint8)).shape == (2, 16)


@pytest.mark.slow
def test_all_routes_see_awkward_photos_alike(delg_run, tmp_path, monkeypatch):
    """test_export.py does the same for exports."""
    monkeypatch.chdir(tmp_path)
    Path("set/red").mkdir(parents=True)
    files = sample_photos(32)
    for number, content in enumerate(files):
        Path(f"set/red/{number}.jpg").write_bytes(content)
    model, run = evenstep_api.load(delg_run), {"logdir": delg_run, "output": "out", "split_by": "random"}
    expected = [each["score"] for each in model.predict("set/red")]

    def scores_of_eval(**data):
        evenstep("eval", retrieval=False, **run | data)
        return [float(row["score"]) for row in csv.DictReader(Path("out/predictions.csv").open())]

    assert scores_of_eval(source="set") == pytest.approx(expected, abs=1e-4)
    evenstep("build", source="set", output_directory="data")
    differences = np.sort(np.abs(np.subtract(scores_of_eval(validation_file_pattern="data/train-*"), expected)))
    assert differences[-2] < 1e-4 and differences[-1] < 5e-3  # The photo on its side is encoded anew, as a JPEG.


def test_fusing_is_off_only_within_the_block():
    def is_off():
        graph = tf.function(lambda: tf.function(tf.ones)([])).get_concrete_function().graph
        [call] = (op for op in graph.get_operations() if "PartitionedCall" in op.type)
        options = tf.compat.v1.ConfigProto.FromString(call.get_attr("config_proto")).graph_options.rewrite_options
        return options.remapping == options.OFF

    with without_fusing_ops():
        assert is_off()
    assert not is_off()
