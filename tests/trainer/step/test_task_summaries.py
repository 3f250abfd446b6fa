"""A plugin's own calls of tf.summary."""

import pytest

from tests.harness import event_steps, metrics, quick_run

PLUGIN = """
import tensorflow as tf
import evenstep_api as evenstep

@evenstep.register_task("watched")
class Watched(evenstep.Classifier):
    def training_values(self, images, targets, seed, reported):
        tf.summary.histogram("pixels", images)
        return super().training_values(images, targets, seed, reported)

    def summarize(self, maps):
        tf.summary.scalar("on_the_host", 1.0)
        return {}, {}
"""


@pytest.fixture
def watched(mlp, tmp_path):
    (plugin := tmp_path / "watched.py").write_text(PLUGIN)
    return mlp | {"plugin": plugin, "task": "watched", "report_interval": 2, "micro_batch_size": 2}


@pytest.mark.slow
@pytest.mark.parametrize("devices", [1, 2])
def test_they_come_once_at_each_report_and_change_no_bits(watched, tmp_path, devices):
    flags = watched | {"deterministic": True, "num_devices": devices}
    quick_run(logdir=(run := tmp_path / "run"), stop_at=5, **flags)
    for step in (4, 5):  # As if it had been killed before it could save them.
        (run / f"delf_tf2-ckpt/ckpt-{step}.index").unlink()
    quick_run(logdir=run, **flags)
    assert event_steps(run)["pixels"] == event_steps(run)["on_the_host"] == [2, 4, 6]
    quick_run(logdir=tmp_path / "plain", **flags | {"plugin": None, "task": "classify"})
    assert metrics(run)[-1]["state_digest"] == metrics(tmp_path / "plain")[-1]["state_digest"]


@pytest.mark.slow
def test_under_xla_that_is_said_once_and_summarize_still_writes(watched, tmp_path):
    said = quick_run(logdir=tmp_path / "run", jit_compile=True, num_devices=2, **watched).err
    steps = event_steps(tmp_path / "run")
    assert said.count("tf.summary cannot") == 1 and "pixels" not in steps and steps["on_the_host"] == [2, 4, 6]
