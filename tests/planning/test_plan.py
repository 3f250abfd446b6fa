"""What is refused before the model is built."""

import pytest

from evenstep.planning import planned_run
from tests.harness import (
    user_error,
)
from tests.samples import numbered_record, write_shard


@pytest.fixture
def no_model(monkeypatch):
    monkeypatch.setattr(planned_run, "build_task", lambda *_: pytest.fail("The model was built."))


@pytest.mark.usefixtures("no_model")
@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"train_file_pattern": "nowhere/train-*"}, "no file matches"),
        ({"validation_file_pattern": "nowhere/v-*"}, "--validation_file_pattern"),
        ({"train_file_pattern": None}, "holds no run"),
        ({"num_classes": 2}, "has the label 2, out of range"),
        ({"num_devices": 3}, "--batch_size=8 does not divide among 3 devices"),
        ({"num_devices": 2, "micro_batch_size": 8}, "Use 4"),
        ({"task": "delf", "backbone": "resnet_tiny", "local_feature_map_channels": 1024}, "has 64 channels"),
        ({"pp_eval": "decode(channels=1)|resize(8)"}, "channels"),
        ({"strategy": "multi_worker"}, "TF_CONFIG"),
    ],
)
def test_refusals_come_before_the_model_and_leave_no_logdir(mlp, tmp_path, options, words):
    assert words in user_error(logdir=tmp_path / "run", **mlp | options)
    assert not (tmp_path / "run").exists()


@pytest.mark.usefixtures("no_model")
def test_unwritable_logdirs_are_refused(mlp, tmp_path):
    (tmp_path / "file").touch()
    assert "is a file" in user_error(logdir=tmp_path / "file", **mlp)
    assert "Cannot write to --logdir" in user_error(logdir=tmp_path / "file/run", **mlp)


@pytest.mark.usefixtures("no_model")
def test_validation_data_must_fit_the_training_classes(mlp, tmp_path):
    shard = write_shard(tmp_path / "shard", [numbered_record(0, 0), numbered_record(1, -1)])
    assert f"{shard}, record 1 (id '1') has the label -1" in user_error(
        logdir=tmp_path / "a", validation_file_pattern=shard, **mlp
    )
    (tmp_path / "labels.txt").write_text("grene\nred\n")
    assert "'grene'. Did you mean green?" in user_error(logdir=tmp_path / "a", validation_file_pattern=shard, **mlp)


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"backbone": "resnet_tini"}, "Did you mean resnet_tiny?"),
        ({"backbone": "garden:mobilenetv2"}, "Did you mean garden:mobilenet_v2?"),
        ({"backbone": "vit_s16"}, "at least 16"),
        ({"backbone": "vit_s4", "backbone_options": "pol=token"}, "Did you mean pool?"),
        ({"backbone": "vit_s4", "backbone_options": "heads=5"}, "384 must divide into 5"),
        ({"backbone_options": "variant torchvision"}, "name=value"),
        ({"task": "clasify"}, "Did you mean classify?"),
    ],
)
def test_unknown_models_are_refused(mlp, tmp_path, options, words):
    assert words in user_error(logdir=tmp_path, **mlp | options)
