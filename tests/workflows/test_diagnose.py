"""`diagnose`, fake data, profiles and the warning about waiting for input."""

import json
import math
import shlex
import time

import numpy as np
import pytest
import tensorflow as tf
from PIL import Image

from evenstep.commands.diagnose import duration
from evenstep.datasets.pipeline.reader import RecordReader
from evenstep.trainer import progress
from evenstep.trainer.progress import InputWatch
from evenstep.workflows.diagnose import trials
from evenstep.workflows.diagnose.rates import Rates
from tests.harness import assert_equal_steps, config, evenstep, fault, metrics, snapshot
from tests.samples import dot, encoded, example, write_shard

STAGES = ("read", "decode", "augment", "model")


def diagnose(*words, **flags):
    result = evenstep("diagnose", *words, seconds_per_stage=0.15, **flags)
    return json.loads(result.out.splitlines()[-1]), result


def delayed(values, seconds_each):
    pause = tf.numpy_function(lambda count: time.sleep(count * seconds_each) or count, [tf.shape(values)[0]], tf.int32)
    with tf.control_dependencies([pause]):
        return tf.identity(values)


@pytest.fixture
def slow_op(tmp_path):
    (tmp_path / "slow.py").write_text(
        "from evenstep_api import Op, register_op\nfrom tests.workflows.test_diagnose import delayed\n"
        "@register_op\ndef dawdle():\n    return Op(lambda images, _: delayed(images, 0.02))\n"
    )
    return tmp_path / "slow.py"


def test_slow_reads_are_named(mlp, monkeypatch):
    fetch = RecordReader.fetch
    monkeypatch.setattr(RecordReader, "fetch", lambda self, numbers: fetch(self, delayed(numbers, 0.015)))
    found, _ = diagnose(**mlp)
    assert found["bottleneck"] == "read"
    assert found["remedies"][0]["stage"] == "read" and found["together"] <= found["read"]


def test_large_photos_are_named_and_shrinking_them_is_tried(mlp, tmp_path):
    noise = np.random.default_rng(0).integers(0, 256, (60, 80, 3), np.uint8)
    photo = encoded(np.asarray(Image.fromarray(noise).resize((2400, 1800))), "JPEG")
    shard = write_shard(tmp_path / "big", [example(image=photo, label=number % 2) for number in range(8)])
    found, _ = diagnose(**mlp | {"train_file_pattern": shard, "pp_train": "decode|resize(8)|{value_range}"})
    assert found["bottleneck"] == "decode"
    best = found["remedies"][0]
    assert "--max_side=24" in best["advice"] and best["basis"] == "measured" and best["gain"] > 2


@pytest.mark.parametrize("ops", ["dawdle|resize(8)|{value_range}", "resize(8)|{value_range}|dawdle"])
def test_a_slow_op_is_named_on_the_host_and_on_the_device(mlp, slow_op, ops):
    found, _ = diagnose(**mlp, plugin=slow_op, pp_train=f"decode|{ops}")
    assert found["bottleneck"] == "augment"
    assert "Do without dawdle" in found["remedies"][0]["advice"]


def test_a_slow_model_is_named_and_nothing_is_written(mlp, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    found, result = diagnose(**mlp | {"backbone": "convnet", "image_size": 80, "logdir": "run", "num_devices": 2})
    assert found["bottleneck"] == "model" == min(STAGES, key=found.get)
    assert found["projected_seconds"] == pytest.approx(6 * 8 / found["together"], abs=0.06)
    assert [line.split()[0] for line in result.out.splitlines() if "the slowest" in line] == ["model"]
    assert not list(tmp_path.iterdir())


def test_a_run_is_diagnosed_from_its_logdir_and_left_alone(mlp, tmp_path):
    evenstep(logdir=tmp_path, stop_at=2, **mlp)
    before = snapshot(tmp_path)
    assert "4 steps would take" in diagnose(logdir=tmp_path)[1].out
    assert snapshot(tmp_path) == before


def test_a_bad_image_is_named_or_masked(mlp, tmp_path):
    shard = write_shard(tmp_path / "s", [example(image=dot() if n != 3 else b"junk", label=n % 2) for n in range(8)])
    flags = mlp | {"train_file_pattern": shard}
    assert "record 3" in fault("diagnose", seconds_per_stage=0.01, **flags)
    assert diagnose(**flags, max_bad_records=1)[0]["together"] > 0


def test_a_bad_image_is_named_wherever_the_timing_meets_it(mlp, tmp_path):
    sound = example(image=dot(), label=0)
    shard = write_shard(tmp_path / "s", [sound] * 600 + [example(image=dot()[:45], label=1)])
    message = fault("diagnose", seconds_per_stage=1, **mlp | {"train_file_pattern": shard})
    assert "record 600" in message and "Restore that shard" in message


def test_an_op_that_fails_on_every_image_is_named(mlp, tmp_path):
    (tmp_path / "broken.py").write_text(
        "import tensorflow as tf\nfrom evenstep_api import Op, register_op\n@register_op\ndef broken():\n"
        "    return Op(lambda images, _: tf.gather(images, tf.shape(images)[:1] + 9))\n"
    )
    ops = "decode|resize(8)|broken|{value_range}"
    assert "no better" in fault("diagnose", seconds_per_stage=0.01, plugin=tmp_path / "broken.py", pp_train=ops, **mlp)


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


def test_fake_data_needs_no_data_and_takes_equal_steps(mlp, tmp_path):
    flags = mlp | {"train_file_pattern": None, "dataset": "imagenet2012", "max_iters": 3, "micro_batch_size": 4}
    for devices in (1, 2):
        result = evenstep("--fake_data", logdir=tmp_path / str(devices), num_devices=devices, mixup_alpha=0.2, **flags)
    assert "nothing to check" in fault("check", "--fake_data")
    assert "FAKE" in result.err and config(tmp_path / "1")["num_classes"] == 1000
    assert_equal_steps(tmp_path / "2", tmp_path / "1")
    found, _ = diagnose("--fake_data", **flags)
    assert (found["read"], found["decode"]) == (None, None) and found["model"] > 0


def test_fake_and_real_data_never_share_a_run(mlp, records, delg_run, tmp_path, monkeypatch):
    assert "on real data" in fault("--fake_data", logdir=delg_run, max_iters=20)
    monkeypatch.setattr(RecordReader, "fetch", None)
    flags = mlp | {"validation_file_pattern": records / "validation-*", "max_iters": None, "epochs": 1}
    evenstep("--fake_data", logdir=tmp_path, stop_at=2, **flags)
    assert (config(tmp_path)["num_classes"], config(tmp_path)["max_iters"]) == (3, 5)
    assert "on fake data" in fault(logdir=tmp_path, **flags)
    evenstep("--fake_data", logdir=tmp_path)
    assert metrics(tmp_path)[-1]["step"] == 5 and "validation/top1" not in metrics(tmp_path)[-1]


def test_a_profile_holds_the_steps_asked_for(mlp, tmp_path):
    from tensorflow.tsl.profiler.protobuf.xplane_pb2 import XSpace

    flags = mlp | {"max_iters": 40, "report_interval": 100, "save_interval": 100}
    evenstep(logdir=tmp_path, profile_steps="21,23", stop_at=30, **flags)
    (path,) = tmp_path.glob("train_logs/plugins/profile/*/*.xplane.pb")
    steps = [
        stat.int64_value or stat.uint64_value
        for plane in XSpace.FromString(path.read_bytes()).planes
        for event in (event for line in plane.lines for event in line.events)
        for stat in event.stats
        if plane.stat_metadata[stat.metadata_id].name == "step_num"
    ]
    assert steps == [21, 22, 23]
    assert "nothing is profiled" in evenstep(logdir=tmp_path, profile_steps="21,23").err


@pytest.mark.parametrize(
    ("shares", "warnings"), [([0.9] * 9, 1), ([0.9, 0.9, 0.1] * 3, 0), ([0.2] * 9, 0), ([math.nan] * 9, 0)]
)
def test_only_lasting_waits_are_warned_of_and_only_once(capsys, shares, warnings):
    watch = InputWatch()
    for share in shares:
        watch.add(1, 4.0, 4.0 * share)
    assert capsys.readouterr().err.count("`diagnose`") == warnings


def test_training_warns_of_its_slow_input(mlp, slow_op, tmp_path, monkeypatch):
    monkeypatch.setattr(progress, "_SPELL_SECONDS", 0.1)
    flags = mlp | {"max_iters": 24, "report_interval": 12, "save_interval": 100}
    result = evenstep(
        logdir=tmp_path / "run", plugin=slow_op, pp_train="decode|dawdle|resize(8)|{value_range}", **flags
    )
    assert result.err.count("waits for its input") == 1 and metrics(tmp_path / "run")[-1]["input_wait_fraction"] > 0.5
