"""--teacher."""

import dataclasses
import shutil

import numpy as np
import pytest
import tensorflow as tf

from evenstep.base.runtime import borrowing_tensorflow
from evenstep.classes.targets import Targets
from evenstep.models.tasks.distillation import Distillation
from evenstep.models.tasks.registry import build_task
from evenstep.models.weight_names import named_weights
from evenstep.planning.teacher import open_teacher
from evenstep_api import UserError
from tests.harness import checkpoint, config, dry_run, edit_json, metrics, planned, quick_run, user_error
from tests.models.test_families import write_model
from tests.parts import IMAGES, settings_for

SIGNED = np.array([[-1] * 3, [1] * 3], np.float32)
STEP = (tf.ones(3, tf.int32), tf.constant(False))


def classifier(**options):
    return build_task(settings_for(task="classify", backbone="mlp", **options), 3)


def test_the_teacher_sees_the_same_image_at_its_own_size_and_range():
    grey = np.array([[0], [255]], np.float32)
    view = Distillation(None, None, 16, (SIGNED, grey), []).teachers_view(IMAGES).numpy()
    expected = ((IMAGES.numpy() + 1) * 127.5 @ [0.299, 0.587, 0.114]).reshape(2, 16, 2, 16, 2).mean(axis=(2, 4))
    np.testing.assert_allclose(view[..., 0], expected, atol=1e-3)


@pytest.mark.parametrize("loss", ["softmax", "sigmoid"])
def test_the_loss_is_the_divergence_on_the_students_classes_whatever_the_labels(loss):
    student, teacher = classifier(loss=loss), classifier(loss=loss, num_classes=5, seed=1)
    teaching = Distillation(student, teacher, 32, (SIGNED, SIGNED), [4, 0, 2])
    ours, taught = student.probabilities(IMAGES).numpy(), teacher.probabilities(IMAGES).numpy()[:, [4, 0, 2]]
    if loss == "softmax":
        taught /= taught.sum(axis=1, keepdims=True)
    else:
        ours, taught = np.hstack([ours, 1 - ours]), np.hstack([taught, 1 - taught])
    for labels in ([0, 1], [2, 2]):
        values = teaching.training_values(IMAGES, Targets.of(tf.constant(labels)), *STEP)
        np.testing.assert_allclose(values["loss/total"], (taught * np.log(taught / ours)).sum(axis=1), rtol=1e-3)


def test_labels_do_not_shape_a_students_descriptor():
    student = build_task(settings_for(backbone="resnet_tiny", delg_global_features=True), 3)
    taught, gradients = tf.nn.l2_normalize(tf.random.stateless_normal([2, 8], [0, 0]), axis=1), []
    kernel = named_weights(student)["backbone/embedding_layer/kernel"]
    for labels, wanted in (([0, 1], taught), ([2, 2], taught), ([0, 1], -taught)):
        with tf.GradientTape() as tape:
            loss = student.imitation_values(IMAGES, Targets.of(tf.constant(labels)), *STEP, wanted)["loss/total"]
        gradients.append(tape.gradient(loss, kernel).numpy())
    assert gradients[0].any() and (gradients[0] == gradients[1]).all()
    np.testing.assert_allclose(gradients[0], -gradients[2], atol=1e-5)


def test_classes_are_matched_by_name(delg_run, capsys):
    teacher, student = open_teacher(settings_for(teacher=str(delg_run))), settings_for(task="classify")
    assert teacher.for_student(student, ["red", "blue"]).taught == [2, 0] and teacher.descriptor_width == 16
    teacher.for_student(settings_for(task="classify", multi_label=True), ["red"])
    assert "gives one label" in capsys.readouterr().err
    with pytest.raises(UserError, match="amber"):
        teacher.for_student(student, ["red", "amber"])
    with pytest.raises(UserError, match="no classifier"):
        dataclasses.replace(teacher, class_names=[]).for_student(student, ["red"])
    assert dataclasses.replace(teacher, class_names=[*"01234"]).for_student(student, [*"012"]).taught == [0, 1, 2]
    assert "3 classes are matched by number with the teacher's 5" in capsys.readouterr().err
    assert "needs --teacher" in user_error(recipe="distill", init_from=delg_run, logdir=delg_run / "x", dataset="a")


@pytest.mark.slow
def test_a_student_resumes_with_the_same_bits_and_only_with_the_same_teacher(mlp, delg_run, tmp_path):
    teacher, still, moved = shutil.copytree(delg_run, tmp_path / "teacher"), tmp_path / "still", tmp_path / "moved"
    flags = mlp | {"teacher": teacher, "deterministic": True, "micro_batch_size": 2, "mixup_alpha": 1}
    with borrowing_tensorflow():
        quick_run(logdir=still, **flags)
        quick_run(logdir=moved, stop_at=2, num_devices=2, **flags)
        for other in (teacher / "delf_tf2-ckpt/ckpt-3", "none"):
            assert "teacher differs" in user_error(logdir=moved, teacher=other)
        quick_run(logdir=moved, teacher=teacher.rename(tmp_path / "renamed"))
        shutil.rmtree(tmp_path / "renamed")
        quick_run(logdir=moved)  # It has finished, and so needs no teacher.
        assert "--teacher cannot be opened" in user_error(logdir=moved, max_iters=9)
    assert metrics(moved)[-1]["state_digest"] == metrics(still)[-1]["state_digest"]
    assert metrics(still)[-1]["loss/distillation"] < metrics(still)[0]["loss/distillation"]
    dry_run(logdir=tmp_path / "alone", **mlp)
    assert checkpoint(still, 6).keys() == checkpoint(tmp_path / "alone", 6).keys()


@pytest.mark.slow
def test_descriptors_are_taught_on_a_folder_without_labels(photos, delg_run, tmp_path):
    flags = {
        "source": photos / "red",
        "teacher": delg_run,
        "backbone": "resnet_tiny",
        "image_size": 48,
        "batch_size": 8,
    }
    assert "=16" in user_error(logdir=tmp_path, delg_embedding_layer_dim=8, **flags)
    said = quick_run(logdir=tmp_path, max_iters=12, report_interval=1, initial_lr=0.05, **flags).err
    losses = [row["loss/distillation"] for row in metrics(tmp_path)]
    assert config(tmp_path)["delg_embedding_layer_dim"] == 16 and losses[-1] < losses[0] / 2
    assert "21 training examples, no validation" in said and "nothing to learn" not in said


@pytest.mark.slow
def test_a_teacher_is_identified_by_what_it_teaches(mlp, tmp_path):
    folder = write_model("timm/vit_base_patch16_224", tmp_path)

    def digest(names, task="classify", **changes):
        edit_json(folder / "config.json", label_names=names, **changes)
        return planned(**mlp | {"teacher": folder, "task": task}).config.teacher_digest

    names = ["blue", "green", "red", "a", "b"]
    first = digest(names)
    assert digest([*names[:3], "c", "d"]) == first != digest(names[::-1])
    assert digest(names, "delf") == digest([*"abcde"], "delf")
    assert digest(names, problem_type="multi_label_classification") != first == digest(names, problem_type=None)
    arguments = config(folder).get("model_args", {})
    assert digest(names, model_args=arguments | {"act_layer": "quick_gelu"}) != first


@pytest.mark.slow
def test_the_commit_of_a_teacher_from_the_hub_is_recorded(mlp):
    teacher = "hf:timm/resnet18.a1_in1k"
    assert (
        len(
            planned(
                **mlp | {"teacher": teacher, "task": "delf", "backbone": "resnet_tiny", "image_size": 32}
            ).config.teacher_revision
        )
        == 40
    )
