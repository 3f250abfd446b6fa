"""When the loop reports, validates, saves and stops."""

import numpy as np

from evenstep.trainer import loop
from evenstep.trainer.loop import steps_for_next_call
from evenstep.trainer.step.steps import Steps
from tests.harness import assert_identical_runs, checkpoint, dry_run, metrics, quick_run, snapshot


def test_results_do_not_depend_on_how_steps_are_grouped(mlp, tmp_path, monkeypatch):
    counts, run = [], Steps.run
    monkeypatch.setattr(Steps, "run", lambda self, *given: counts.append(given[1]) or run(self, *given))
    for size in (1, 5):
        monkeypatch.setattr(loop, "steps_for_next_call", lambda *_, size=size: size)
        quick_run(logdir=tmp_path / str(size), **mlp | {"max_iters": 9, "report_interval": 7, "save_interval": 99})
    assert counts == [1] * 9 + [1, 5, 1, 2]
    assert_identical_runs(tmp_path / "5", tmp_path / "1")


def test_calls_grow_to_about_a_second():
    assert [steps_for_next_call(*call) for call in [(1, 0.001), (100, 0.5), (100, 4.0), (1, 9.0)]] == [8, 200, 25, 1]


def test_cadence_subset_and_retention(mlp, records, tmp_path):
    options = {"max_iters": None, "epochs": 2.5, "report_interval": 5, "eval_interval": 4, "save_interval": 1}
    dry_run(logdir=tmp_path, validation_file_pattern=records / "validation-*", validation_examples=5, **mlp | options)
    examples = {row["step"]: row.get("validation/examples") for row in metrics(tmp_path)}
    assert examples == {4: 5, 5: None, 8: 5, 10: None, 12: 5, 13: 13}
    assert {path.stem for path in tmp_path.glob("delf_tf2-ckpt/*.index")} == {f"ckpt-{n}" for n in range(4, 14)}


def test_divergence_names_the_exact_step_and_keeps_the_good_checkpoint(mlp, tmp_path, monkeypatch):
    quick_run(logdir=tmp_path, stop_at=2, **mlp | {"max_iters": 50})
    before = snapshot(tmp_path)
    monkeypatch.setattr(loop, "steps_for_next_call", lambda *_: 20)
    result = quick_run(logdir=tmp_path, initial_lr=1e30, report_interval=50, save_interval=50, status=3)
    assert "diverged at step 4" in result.err and "step 2 is untouched" in result.err
    assert all(path.read_bytes() == content for path, content in before.items() if "delf_" in str(path))
    quick_run(logdir=tmp_path, initial_lr=0.01, stop_at=5)
    assert all(np.isfinite(value).all() for value in checkpoint(tmp_path, 5).values())


def test_a_weight_that_overflows_is_never_saved(mlp, tmp_path):
    options = {"optimizer": "adamw", "initial_lr": 1e30, "weight_decay": 1e30, "save_interval": 1}
    assert "at step 1: the weight" in quick_run(logdir=tmp_path, status=3, **mlp | options).err
    assert not list(tmp_path.rglob("*.index"))
