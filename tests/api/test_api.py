"""`evenstep_api`, as a program or a notebook uses it."""

import inspect
import io
import json
import logging
import random
import re
import shutil
import signal
import subprocess
import sys

import numpy as np
import pytest
from PIL import Image
from tf_keras import layers

import evenstep_api
from evenstep.api import keywords
from evenstep.base import tf_internals
from evenstep.datasets.photos.finding import as_photos
from evenstep.flags import COMMANDS
from evenstep.trainer.step.steps import Steps
from tests import shortcuts
from tests.harness import ROOT, TIMINGS, checkpoint, metrics, printed


@pytest.fixture(autouse=True)
def quick_runs():
    with shortcuts.shared_preprocessing(), shortcuts.replayed_input(), shortcuts.unoptimised_graphs():
        yield


def test_the_documented_examples_run(released, monkeypatch, capsys):
    monkeypatch.chdir(released)
    shutil.copytree("delg", "runs/delg")
    shutil.copytree("index", "indexes/photos")
    names = {}
    for example in re.findall(r"```python\n(.*?)```", (ROOT / "docs/python.md").read_text(), re.DOTALL):
        exec(example, names)
    assert evenstep_api.load("runs/b")._model.task.factor == 0.5
    assert names["metrics"] == metrics("runs/a")[-1] and names["built"].examples == {"train": 18, "validation": 6}
    assert [names["scores"]] == printed("eval", logdir="runs/a", checkpoint="best")
    assert names["rows"] == printed("predict", logdir="runs/a", images="photos/red/0.jpg", top_k=3)
    assert names["vectors"].shape == (10, 16) and names["answer"]["results"][0]["path"].endswith("red/0.jpg")
    assert len(names["index"]) == 16 and names["index"].search("photos/blue/0.jpg")[0]["label"] == "blue"
    assert "--batch_size: 32 in the run, 7 now" in capsys.readouterr().out


def test_every_form_of_an_image_gives_the_descriptor_that_index_stored(released):
    path = released / "photos/blue/0.jpg"
    forms = [path, str(path), path.read_bytes(), Image.open(path), np.asarray(Image.open(path))]
    model, index = evenstep_api.load(released / "delg"), evenstep_api.open_index(released / "index")
    np.testing.assert_allclose(model.embed(forms), np.load(released / "index/parts/000000.npy")[[0] * 5], atol=1e-4)
    assert index.search(path, top_k=3) == printed("search", index_path=released / "index", images=path, top_k=3)
    assert [row["path"] for row in model.predict(forms)] == [str(path)] * 2 + [None] * 3
    assert len(index) == 24 and model.embed([]).shape == (0, 16) and model.predict([]) == index.search([]) == []
    assert model.predict(path, top_k=None, batch_size=None) == model.predict(path)
    for use in (model.predict, model.embed, index.search):
        with pytest.raises(evenstep_api.UserError, match=r"(?s)image 1: not a JPEG.*image 2: an array of float"):
            use([path, b"junk", np.zeros((4, 4, 3))])


@pytest.mark.parametrize(
    ("call", "words"),
    [
        (lambda: evenstep_api.train(logdir="x", batchsize=4), "Did you mean --batch_size"),
        (lambda: evenstep_api.train(logdir="x", debug="no"), "True or False"),
        (lambda: evenstep_api.build(source="nowhere", output_directory="x"), "does not exist"),
        (lambda: evenstep_api.evaluate(logdir="nowhere"), "holds no run"),
        (lambda: evenstep_api.load("nowhere"), "does not exist"),
        (lambda: evenstep_api.load("nowhere", top_k=2), "not of `load`"),
        (lambda: evenstep_api.open_index("nowhere"), "holds no index"),
        (lambda: as_photos(io.BytesIO(b"two\nlines")), "An open file is no image"),
    ],
)
def test_mistakes_raise_user_error(call, words):
    with pytest.raises(evenstep_api.UserError, match=words):
        call()


def test_ctrl_c_saves_and_the_process_is_left_as_it_was(mlp, tmp_path, monkeypatch):
    def state():
        loggers = [logging.getLogger(name) for name in ("", "tensorflow", "absl")]
        return (
            [signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM)],
            [(each.level, list(each.handlers)) for each in loggers],
            (sys.stdout, sys.stderr, list(sys.path), random.getstate(), np.random.get_state()[1].tolist()),
            tf_internals.is_op_determinism_enabled(),
        )

    run = Steps.run
    monkeypatch.setattr(Steps, "run", lambda *given: signal.raise_signal(signal.SIGINT) or run(*given))
    monkeypatch.setattr(logging.getLogger("tensorflow"), "level", logging.WARNING)
    before = state()
    with pytest.raises(KeyboardInterrupt):
        evenstep_api.train(logdir=tmp_path, deterministic=True, **mlp)
    assert state() == before and checkpoint(tmp_path, 1)["optimizer/iter"] == 1


def test_a_task_has_options_frozen_parts_and_a_descriptor_of_its_own(mlp, photos, tmp_path):
    @evenstep_api.register_task("projected")
    class Projected(evenstep_api.Classifier):
        def __init__(self, backbone, settings, width: int):
            super().__init__(backbone, settings)
            self.fixed = layers.Dense(width, trainable=False)

        def features(self, images, training=False, seed=None):
            return self.fixed(super().features(images, training, seed))

        def describe_images(self, images):
            return evenstep_api.Descriptors(self.features(images))

    flags = mlp | {"task": "projected", "backbone": "convnet", "max_iters": 2, "save_interval": 1, "ema_decay": 0.5}
    for options, words in (("widht=5", "Did you mean width"), ("width=1.5", "whole number"), ("", "missing")):
        with pytest.raises(evenstep_api.UserError, match=words):
            evenstep_api.train(logdir=tmp_path, task_options=options, **flags)
    evenstep_api.train(logdir=tmp_path, task_options="width=5", **flags)
    first, second = checkpoint(tmp_path, 1), checkpoint(tmp_path, 2)
    assert [key for key in first if "fixed" in key and "kernel" in key] == ["model/fixed/kernel"]
    assert np.array_equal(first["model/fixed/kernel"], second["model/fixed/kernel"])
    assert evenstep_api.load(tmp_path).embed(photos / "red/0.jpg").shape == (1, 5)
    with pytest.raises(evenstep_api.UserError, match="width=5 in the run, width=6 now"):
        evenstep_api.train(logdir=tmp_path, task_options="width=6")


@pytest.mark.slow
@pytest.mark.parametrize("first", ["import tensorflow, datasets", "pass"])
def test_it_works_beside_tensorflow_and_another_datasets(released, first):
    """Within a checkout, where our own datasets/ is in reach. test_packaging.py covers the other folders."""
    (released / "site/datasets").mkdir(parents=True)
    (released / "site/datasets/__init__.py").write_text("OWNER = 'theirs'")
    script = f"""
import json, logging, sys
sys.path.append({str(released / "site")!r})
{first}
import evenstep_api
path = list(sys.path)
last = evenstep_api.train(logdir={str(released / "classifier")!r})
import datasets
assert datasets.OWNER == "theirs" and not logging.root.handlers and sys.path[0] == path[0]
assert not {{"base", "flags", "models", "trainer", "official"}} & sys.modules.keys()
print(json.dumps(last))
"""
    done = subprocess.run([sys.executable, "-c", script], cwd=ROOT, capture_output=True)
    assert done.returncode == 0, done.stderr.decode()
    expected = json.loads((released / "outputs.json").read_text())["classifier"]["metrics"][-1]
    untimed = dict.fromkeys([*TIMINGS, "state_digest"], 0)  # 0.2 logged no digest.
    assert json.loads(done.stdout) | untimed == pytest.approx(expected | untimed, rel=2e-3)


def test_scores_are_returned_when_their_tables_cannot_be_written(released, capsys):
    (released / "classifier/eval").write_text("In the way.")
    assert evenstep_api.evaluate(logdir=released / "classifier")["examples"] == 6
    assert "classifier/eval" in capsys.readouterr().err


def test_a_zero_byte_is_no_path(released):
    with pytest.raises(evenstep_api.UserError, match="zero byte"):
        evenstep_api.open_index(released / "index").search("a\0b")


def test_help_and_editors_see_every_keyword_with_its_type():
    parameters = inspect.signature(evenstep_api.train).parameters
    assert parameters.keys() == COMMANDS["train"].options.keys() and parameters["batch_size"].annotation == int | None
    assert "batch_size: Examples per step, over all devices. Default: 32." in evenstep_api.train.__doc__
    assert (ROOT / "evenstep_api/commands.pyi").read_text() == keywords.stub(), "Run `make stub`."
