"""`diagnose`. Its verdicts are drawn from given rates, since a short timing could come out any way."""

import json
import math
import random
import shlex

import numpy as np
import pytest
import tensorflow as tf
from PIL import Image

from evenstep.commands import diagnose as diagnosis
from evenstep.commands.diagnose import duration
from evenstep.datasets.pipeline import stage_timing
from evenstep.datasets.pipeline.order import Order
from evenstep.datasets.pipeline.reader import RecordReader
from evenstep.datasets.preprocessing.chain import Preprocessing
from evenstep.diagnosis import measuring, trials
from evenstep.diagnosis.rates import Rates
from evenstep.models.plugins import load_plugins
from evenstep.trainer.profiling import StepTimer
from tests.harness import (
    dry_run,
    evenstep,
    snapshot,
    user_error,
)
from tests.parts import settings_for
from tests.samples import CUT_SHORT, dot, encoded, example, write_shard
from tests.shortcuts import unoptimised_graphs

STAGES = ("read", "decode", "augment", "model")
FAST = 100_000.0
MARKS = []


def diagnose(*words, **flags):
    with unoptimised_graphs():
        result = evenstep("diagnose", *words, seconds_per_stage=0.01, **flags)
    return json.loads(result.out.splitlines()[-1]), result


def marked(values, mark):
    """Notes each time that a graph computes `values`."""
    with tf.control_dependencies([tf.numpy_function(lambda: MARKS.append(mark) or True, [], tf.bool)]):
        return tf.identity(values)


@pytest.fixture
def plugin(tmp_path):
    (tmp_path / "marking.py").write_text(
        f"from evenstep_api import Op, register_op\nfrom {__name__} import marked\n@register_op\n"
        "def dawdle(mark: str = 'dawdle'):\n    return Op(lambda images, _: marked(images, mark))\n"
    )
    return tmp_path / "marking.py"


def cost_as_rate(samples, preprocessing, seconds, finish):
    """Stands in for the timing of a remedy: an image costs its bytes, and `dawdle` much more."""
    MARKS.clear()
    seed = tf.zeros([3], tf.int32)
    image = preprocessing(tf.constant(samples[0]), seed)
    if finish:
        preprocessing.preprocess_on_device(image[None], seed[None])
    return 1 / (len(samples[0]) + 10**6 * len(MARKS))


@pytest.fixture
def give_rates(monkeypatch):
    """Replaces the timings by rates, in images per second."""

    def give(sample=None, read=FAST, decode=FAST, on_host=FAST, on_device=FAST, model=FAST, together=40.0):
        monkeypatch.setattr(stage_timing, "time_reading", lambda *_: stage_timing.Reading(read, [sample or dot()]))
        monkeypatch.setattr(stage_timing, "usable", lambda samples, _: samples)
        monkeypatch.setattr(stage_timing, "decoding_rate", lambda *_: decode)
        monkeypatch.setattr(stage_timing, "augmenting_rate", lambda *_: on_host)
        monkeypatch.setattr(stage_timing, "preprocessing_rate", cost_as_rate)
        if model:
            monkeypatch.setattr(measuring, "_time_steps", lambda *_: (on_device, model, together))

    return give


@pytest.mark.slow
def test_each_timing_covers_its_own_stage_and_bad_images_are_masked(mlp, plugin, tmp_path, monkeypatch):
    """The real timings, judged by what ran during each and not by how long it took."""
    seen, read = [], RecordReader.fetch

    def watch(owner, name):
        timing = getattr(owner, name)

        def watched(*arguments):
            start, result = len(MARKS), timing(*arguments)
            seen.append((name, set(MARKS[start:])))
            return result

        monkeypatch.setattr(owner, name, watched)

    monkeypatch.setattr(RecordReader, "fetch", lambda self, numbers: read(self, marked(numbers, "read")))
    for name in ("time_reading", "decoding_rate", "augmenting_rate"):
        watch(stage_timing, name)
    watch(measuring, "_calls_per_second")
    watch(StepTimer, "rate")
    monkeypatch.setattr(measuring, "_NEGLIGIBLE_SHARE", 0)
    monkeypatch.setattr(diagnosis, "find_remedies", lambda *_: [])
    shard = write_shard(tmp_path / "s", [example(image=dot() if n != 3 else b"junk", label=n % 2) for n in range(64)])
    flags = mlp | {"train_file_pattern": shard, "plugin": plugin}
    flags["pp_train"] = "decode|dawdle('host')|resize(8)|{value_range}|dawdle('device')"
    assert "record 3" in user_error("diagnose", **flags)
    found, _ = diagnose(max_bad_records=1, **flags)
    assert all(found[name] > 0 for name in (*STAGES, "together"))

    names, marks = zip(*seen, strict=True)
    assert names == ("time_reading", "decoding_rate", "augmenting_rate", "rate", "rate", "_calls_per_second", "rate")
    assert marks[:3] == ({"read"}, set(), {"host"})
    # From here on, the input's threads work ahead, so only the device's marks belong to one timing.
    assert ["device" in each for each in marks[3:]] == [True, True, True, False]


@pytest.mark.parametrize("finish", [False, True])
def test_a_remedys_timing_includes_the_devices_ops_on_request(plugin, finish):
    load_plugins([str(plugin)])
    preprocessing = Preprocessing("decode|dawdle('host')|resize(8)|value_range|dawdle('device')", "pp_train", 8)
    MARKS.clear()
    assert stage_timing.preprocessing_rate([dot()], preprocessing, 0.01, finish) > 0
    assert set(MARKS) == ({"host", "device"} if finish else {"host"})


def test_slow_reads_are_named_and_limit_the_whole_run(mlp, give_rates):
    give_rates(read=50.0, together=400.0)  # As when a timing lives on records that were fetched ahead.
    found, _ = diagnose(**mlp)
    assert found["bottleneck"] == found["remedies"][0]["stage"] == "read"
    assert found["together"] == found["read"] == 50


def test_large_photos_are_named_and_shrinking_them_is_tried(mlp, give_rates):
    noise = np.random.default_rng(0).integers(0, 256, (60, 80, 3), np.uint8)
    give_rates(encoded(np.asarray(Image.fromarray(noise).resize((800, 600))), "JPEG"), decode=50.0)
    found, _ = diagnose(**mlp | {"pp_train": "decode|resize(8)|{value_range}"})
    assert found["bottleneck"] == "decode"
    best = found["remedies"][0]
    assert "--max_side=24" in best["advice"] and best["basis"] == "measured" and best["gain"] > 2


@pytest.mark.parametrize(
    ("ops", "place"), [("dawdle|resize(8)|{value_range}", "on_host"), ("resize(8)|{value_range}|dawdle", "on_device")]
)
def test_a_slow_op_is_named_on_the_host_and_on_the_device(mlp, plugin, give_rates, ops, place):
    give_rates(**{place: 50.0})
    found, _ = diagnose(**mlp, plugin=plugin, pp_train=f"decode|{ops}")
    assert found["bottleneck"] == "augment"
    assert "Do without dawdle" in found["remedies"][0]["advice"]


def test_a_slow_model_is_named_and_nothing_is_written(mlp, give_rates, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    give_rates(model=50.0, together=40.0)
    found, result = diagnose(logdir="run", **mlp)
    assert found["bottleneck"] == "model" == min(STAGES, key=found.get)
    assert found["projected_seconds"] == 6 * 8 / 40
    assert [line.split()[0] for line in result.out.splitlines() if "the slowest" in line] == ["model"]
    assert not list(tmp_path.iterdir())


def test_a_run_is_diagnosed_from_its_logdir_and_left_alone(mlp, give_rates, tmp_path):
    dry_run(logdir=tmp_path, stop_at=2, **mlp)
    before = snapshot(tmp_path)
    give_rates()
    assert "4 steps would take" in diagnose(logdir=tmp_path)[1].out
    assert snapshot(tmp_path) == before


@pytest.mark.slow
def test_a_bad_image_is_named_wherever_the_timing_meets_it(mlp, give_rates, tmp_path, monkeypatch):
    """It comes last in the epoch, later than the records that the first step could be blamed for."""
    give_rates(model=None)
    monkeypatch.setattr(StepTimer, "rate", lambda self, batches, _: len([next(batches) for _ in range(20)]))
    order = Order(144, 8, 1, 0)
    _, [last] = next(order.windows(143).as_numpy_iterator())
    assert order.window + order.batch_size < 143
    shard = write_shard(tmp_path / "s", [example(image=CUT_SHORT if n == last else dot(), label=1) for n in range(144)])
    message = user_error("diagnose", **mlp | {"train_file_pattern": shard, "max_iters": 1})
    assert f"record {last} " in message and "Restore that shard" in message


def test_an_op_that_fails_on_every_image_is_named(mlp, tmp_path):
    (tmp_path / "broken.py").write_text(
        "import tensorflow as tf\nfrom evenstep_api import Op, register_op\n@register_op\ndef broken():\n"
        "    return Op(lambda images, _: tf.gather(images, tf.shape(images)[:1] + 9))\n"
    )
    ops = "decode|resize(8)|broken|{value_range}"
    assert "no better" in user_error(
        "diagnose", seconds_per_stage=0.01, plugin=tmp_path / "broken.py", pp_train=ops, **mlp
    )


def test_gains_follow_how_the_stages_share_the_machine():
    rates = {"read": 1000, "decode": 100, "augment_on_host": 100, "augment_on_device": math.inf, "model": 200}
    on_cpu, on_gpu = (Rates(**rates, together=40, shares_cores=shares) for shares in (True, False))
    assert on_cpu.gain_if(model=2) == pytest.approx(25 / 22.5) and on_gpu.gain_if(model=2) == 1
    assert on_cpu.gain_if_preprocessing(math.inf) == pytest.approx(5) and on_gpu.gain_if_preprocessing(100) == 4
    assert on_cpu.gain_if(read=math.inf) == 1
    assert [duration(each) for each in (3.14, 90, 600, 9000, 10**7)] == [
        *("3.1 seconds", "90 seconds", "10 minutes", "2.5 hours", "116 days")
    ]


def test_the_strings_that_are_tried_can_be_pasted_into_a_shell():
    text = 'decode|rotate(9)|inception_crop(8, method="area")|flip_lr|value_range(-1, 1)'
    tried = [*trials.cheaper_decoding(text.replace("rotate(9)|", ""), []), *trials.cheaper_augmentation(text, [])]
    assert [each.pp_train.removesuffix("|flip_lr|value_range(-1, 1)") for each in tried] == [
        'decode_jpeg_and_inception_crop(8, method="area")',
        'decode_jpeg_and_inception_crop(8, method="area", scaled=True)',
        'decode_jpeg_and_inception_crop(8, method="bilinear")',
        'decode|inception_crop(8, method="area")|rotate(9)',
        'decode|inception_crop(8, method="area")',
    ]
    assert all(shlex.split(each.advice.partition(": ")[2]) == [f"--pp_train={each.pp_train}"] for each in tried)


def test_diagnose_starts_somewhere_else_whatever_the_seed():
    plan, starts = type("Plan", (), {"train": None, "settings": settings_for()}), set()
    for _ in range(3):
        random.seed(0)
        with measuring._from_anywhere(plan, None) as step:
            starts.add(step)
    assert len(starts) > 1
