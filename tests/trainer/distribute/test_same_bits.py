"""With --deterministic, a run ends in the same bits however its micro-batches were spread."""

import contextlib

import pytest
import tensorflow as tf
from tensorflow.python.distribute.mirrored_strategy import MirroredExtended

from evenstep.base.runtime import borrowing_tensorflow
from tests.harness import TIMINGS, assert_close, checkpoint, config, dry_run, evenstep, metrics, quick_run, user_error
from tests.samples import dot, example, write_shard

MIXING = {"mixup_alpha": 0.5, "cutmix_alpha": 1}
TUNING = {"layer_decay": 0.7, "class_balance": 0.5, "patience": 2}
CLASSIFIER = {"task": "classify", "delg_global_features": None, "image_size": 16}


@pytest.fixture(autouse=True)
def determinism_put_back():
    with borrowing_tensorflow():
        yield


@contextlib.contextmanager
def reducing_as_gpus_do(monkeypatch, merge_call):
    """By collectives, which TensorFlow chooses when it is given no other way."""
    with monkeypatch.context() as patch:
        patch.setattr(tf.distribute, "ReductionToOneDevice", lambda: None)
        patch.setattr(MirroredExtended, "_use_merge_call", lambda _: merge_call)
        yield


def assert_same_bits(logdir, reference):
    step, ignored = config(reference)["max_iters"], dict.fromkeys(["replicas", *TIMINGS])
    assert_close(checkpoint(logdir, step), checkpoint(reference, step), 0)
    assert [row | ignored for row in metrics(logdir)] == [row | ignored for row in metrics(reference)]


def digests(logdir):
    return [row["state_digest"] for row in metrics(logdir) if "state_digest" in row]


def test_the_flag_is_what_makes_the_bits_the_same(mlp, tmp_path, monkeypatch):
    for deterministic in (False, True):
        flags = mlp | {"micro_batch_size": 2, "deterministic": deterministic, "optimizer": "adamw"}
        one, two = tmp_path / f"one_{deterministic}", tmp_path / f"two_{deterministic}"
        said = quick_run(logdir=one, **flags).err
        with reducing_as_gpus_do(monkeypatch, merge_call=False):
            quick_run(logdir=two, num_devices=2, **flags)
        assert (digests(one) == digests(two)) == deterministic
    assert_same_bits(two, one)
    assert len(set(digests(one))) == 3 and f"Saved step 6, state_digest {digests(one)[-1]}" in said


@pytest.mark.slow
@pytest.mark.parametrize(
    "options",
    [
        pytest.param(TUNING | {"optimizer": "lars", "delg_global_features": None, "ema_decay": 0.9}, id="delf"),
        pytest.param(CLASSIFIER | {"jit_compile": True, "dropout_rate": 0.2}, id="xla"),
        pytest.param(
            CLASSIFIER | MIXING | {"backbone": "vit_mu8", "optimizer": "lamb", "precision": "mixed_bfloat16"}, id="vit"
        ),
        pytest.param(CLASSIFIER | {"backbone": "mlp", "precision": "mixed_float16", "jit_compile": True}, id="float16"),
    ],
)
def test_a_run_that_moves_between_device_counts(small_delg, records, tmp_path, monkeypatch, options):
    """On the real input pipeline, with a masked record, and with optimised graphs."""
    bad = write_shard(tmp_path / "bad", [example(image=dot()[:-30], label=0)])
    flags = small_delg | {"train_file_pattern": f"{records}/train-*,{bad}", "max_bad_records": 1, "weight_decay": 0.01}
    flags |= {"deterministic": True, "max_iters": 4, "eval_interval": 4, "save_interval": 2} | options
    evenstep(logdir=tmp_path / "calm", **flags)
    evenstep(logdir=tmp_path / "moved", num_devices=2, stop_at=2, **flags)
    with reducing_as_gpus_do(monkeypatch, merge_call=True):
        evenstep(logdir=tmp_path / "moved", num_devices=4)
    assert metrics(tmp_path / "moved")[-1]["bad_records"] == 1
    assert_same_bits(tmp_path / "moved", tmp_path / "calm")


def test_sums_that_overflow_stop_the_run(mlp, tmp_path):
    flags = mlp | {"micro_batch_size": 4, "deterministic": True, "pp_train": "decode|resize(8)|value_range(0, 1e9)"}
    flags["pp_eval"] = flags["pp_train"]
    assert (
        "step 1: the loss or its gradient is not finite or too large"
        in quick_run(status=3, logdir=tmp_path, **flags).err
    )


def test_a_thread_count_that_comes_too_late_is_refused(mlp, tmp_path):
    assert "Train in a new process" in user_error(logdir=tmp_path, deterministic=True, cpu_threads=7, **mlp)


def test_a_move_that_would_change_the_bits_is_refused_and_its_advice_holds(mlp, tmp_path):
    dry_run(logdir=tmp_path, deterministic=True, micro_batch_size=4, stop_at=2, **mlp)
    message = user_error(logdir=tmp_path, num_devices=4)
    assert "--num_devices=2" in message and "--micro_batch_size=2" in message
    assert "changes" not in dry_run(logdir=tmp_path, num_devices=2, stop_at=4).err
    assert "changes from 4 to 2" in dry_run(logdir=tmp_path, num_devices=4, micro_batch_size=2).err


def test_each_save_logs_its_digest_and_resuming_removes_those_of_stops(mlp, tmp_path):
    flags = mlp | {"deterministic": True, "report_interval": 3, "save_interval": 4}
    dry_run(logdir=tmp_path / "calm", **flags)
    calm = {row["step"]: "state_digest" in row for row in metrics(tmp_path / "calm") if "loss/total" in row}
    assert calm == {3: False, 4: True, 6: True}
    for stop in (2, 3, 4):
        said = dry_run(logdir=tmp_path / "stopped", stop_at=stop, **flags).err
        last = metrics(tmp_path / "stopped")[-1]
        assert last["step"] == stop and f"Saved step {stop}, state_digest {last['state_digest']}" in said
    dry_run(logdir=tmp_path / "stopped")
    assert_same_bits(tmp_path / "stopped", tmp_path / "calm")
