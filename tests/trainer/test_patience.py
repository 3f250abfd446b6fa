"""--patience, and the validation of loaded weights at step 0."""

import signal
import types
from unittest import mock

import pytest

from evenstep.inference import weight_sources
from evenstep.planning.planned_run import Plan
from tests.harness import TIMINGS, dry_run, event_steps, metrics, user_error

SCORES = [0.9, 0.2, 0.1, 0.3, 0.3, 0.2, 0.25, 0.4, 0.1, 0.1]  # By step.


@pytest.fixture
def flags(mlp, records):
    return mlp | {"validation_file_pattern": records / "validation-*", "eval_interval": 1, "max_iters": 9}


@pytest.fixture
def signals(monkeypatch):
    """Makes validation give SCORES. A step that is put into the result gets a signal while it is validated, once."""
    steps, states = set(), []

    def run(should_continue, _):
        if (step := int(states[-1].optimizer.iterations.numpy())) in steps:
            steps.remove(step)
            signal.raise_signal(signal.SIGTERM)
        scores = {"validation/top1": SCORES[step], "validation/loss": 1.0, "validation/examples": 13}
        return scores if should_continue() else None

    scripted = types.SimpleNamespace(run=run, steps=1, pictures=dict)
    monkeypatch.setattr(Plan, "validator", lambda _, __, state, *___: states.append(state) or scripted)
    return steps


def test_a_run_ends_at_the_same_step_wherever_it_was_stopped(flags, signals, tmp_path):
    flags |= {"patience": 3, "save_interval": 100}
    calm, stopped = tmp_path / "calm", tmp_path / "stopped"
    said = dry_run(logdir=calm, **flags).out
    assert "Finished at step 6 of 9, since --patience=3 ran out" in said and "30.00%, at step 3" in said
    dry_run(logdir=stopped, stop_at=4, **flags)
    signals.add(6)
    dry_run(logdir=stopped, status=143)
    dry_run(logdir=stopped)
    untimed = [[row | dict.fromkeys(TIMINGS) for row in metrics(each)] for each in (calm, stopped)]
    assert untimed[0] == untimed[1] and "state_digest" in metrics(stopped)[-1]
    assert "already finished. A --patience above 3" in dry_run(logdir=calm).err
    assert "Finished at step 9:" in dry_run(logdir=calm, patience=4).out


def test_patience_needs_validation(mlp, tmp_path):
    assert "--patience=2 counts validations" in user_error(logdir=tmp_path, patience=2, **mlp)


def test_loaded_weights_are_validated_once_but_do_not_compete(flags, signals, tmp_path):
    flags |= {"max_iters": 2, "patience": 2}
    dry_run(logdir=tmp_path / "first", **flags)
    assert metrics(tmp_path / "first")[0]["step"] == 1
    flags |= {"logdir": tmp_path / "tuned", "init_from": tmp_path / "first"}
    signals.add(0)
    assert "No step was taken" in dry_run(status=143, **flags).err
    dry_run(stop_at=1, **flags)
    said = dry_run(**flags).out
    assert "starting weights gave validation top-1 90.00%" in said and "was 20.00%, at step 1" in said
    assert [row["step"] for row in metrics(flags["logdir"])] == [0, 1, 2]
    assert event_steps(flags["logdir"])["validation/top1"] == [0, 1, 2]
    assert event_steps(flags["logdir"])["settings"] == [0]


def test_a_run_that_ran_out_of_patience_gives_its_best_weights(flags, signals, tmp_path):
    def prefix():
        with mock.patch.object(weight_sources, "_of_run", lambda _, prefix, *__: prefix):
            return weight_sources.open_weights(str(tmp_path))

    dry_run(logdir=tmp_path, patience=3, stop_at=4, **flags)
    assert prefix().endswith("delf_tf2-ckpt/ckpt-4")
    assert "other commands take those weights" in dry_run(logdir=tmp_path).out
    assert prefix().endswith("best/ckpt-3")


def test_the_last_step_competes_on_the_same_subset_as_the_others(flags, monkeypatch, tmp_path):
    def validator(plan, cluster, state, learnt, limits):
        def run(*_):
            top1 = 0.9 if limits.examples == 13 else 0.5 / int(state.optimizer.iterations.numpy())
            return {"validation/top1": top1, "validation/loss": 1.0, "validation/examples": limits.examples}

        return types.SimpleNamespace(run=run, steps=1, pictures=dict)

    monkeypatch.setattr(Plan, "validator", validator)
    assert "was 50.00%, at step 1" in dry_run(logdir=tmp_path, validation_examples=5, **flags).out
    assert [row["validation/examples"] for row in metrics(tmp_path)] == [5] * 8 + [13]
