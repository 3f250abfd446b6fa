"""Plugins. Code that came with a logdir or an index runs only when it is typed."""

import os
import re

import pytest

from tests.harness import (
    ROOT,
    assert_identical_runs,
    edit_json,
    evenstep,
    metrics,
    printed,
    quick_run,
    user_error,
)


@pytest.fixture
def here(released, monkeypatch):
    monkeypatch.chdir(released)
    return released


def plant(path):
    path.write_text("open('ran', 'w').close()")
    return path


@pytest.mark.parametrize("form", ["index/model/thumbs.dat", "{}/index/thumbs.dat", "/proc/self/cwd/thumbs.dat"])
def test_an_index_runs_no_code_of_its_own(here, form):
    recorded = form.format(here)
    plant(here / recorded)
    edit_json(here / "index/model/config.json", plugin=[recorded])
    flags = {"index_path": "index", "images": "photos/red/0.jpg"}
    for command in ("search", "index"):
        assert f"--plugin={recorded}" in user_error(command, **flags)
    assert printed("search", plugin="none", **flags) and not (here / "ran").exists()
    assert "running the plugin" in evenstep("search", plugin=recorded, **flags).err and (here / "ran").exists()


@pytest.mark.parametrize(
    "command",
    ["train", "check", "diagnose", "eval", "predict --images=photos", "export --export_path=out"],
)
def test_a_logdir_runs_no_code_of_its_own(here, command):
    (here / "link.py").symlink_to(plant(here / "classifier/notes.txt"))
    edit_json(here / "classifier/config.json", plugin=[str(here / "link.py")])
    assert "may have come with it" in user_error(*command.split(), logdir="classifier") and not (here / "ran").exists()


def test_another_users_plugin_is_not_run(here, monkeypatch):
    if os.geteuid() == 0:
        os.chown(here / "plugin.py", 12345, -1)
    monkeypatch.setattr(os, "geteuid", lambda: 54321)
    assert "another user" in user_error("eval", logdir="plugin")


def test_ones_own_plugin_runs_is_named_and_can_be_left_out(here):
    flags = {"logdir": "plugin", "images": "photos/red/0.jpg"}
    assert f"running the plugin {here}/plugin.py" in evenstep("predict", **flags).err
    assert "--plugin adds more" in user_error("predict", plugin="none", **flags)
    assert printed("predict", plugin="none", **flags | {"logdir": "classifier"})


@pytest.mark.slow
def test_the_documented_plugin_trains_resumes_and_predicts(mlp, photos, tmp_path):
    plugin = tmp_path / "my.py"
    plugin.write_text(
        re.search(r"```python\n(import tensorflow.*?)```", (ROOT / "docs/python.md").read_text(), re.DOTALL)[1]
    )
    flags = mlp | {"task": "focal", "backbone": "two_convolutions", "backbone_options": "width=8"}
    flags["pp_train"] = "decode|resize({image_size})|darken(0.3)|{value_range}"
    assert "1,443 parameters" in quick_run(logdir=tmp_path / "whole", plugin=plugin, **flags).err
    assert all(row["loss/total"] < row["loss/plain"] for row in metrics(tmp_path / "whole"))
    quick_run(logdir=tmp_path / "parts", plugin=plugin, stop_at=3, **flags)
    quick_run(logdir=tmp_path / "parts")
    assert_identical_runs(tmp_path / "parts", tmp_path / "whole")
    assert '"label"' in evenstep("predict", logdir=tmp_path / "whole", images=photos / "red/0.jpg").out
    quick_run(logdir=tmp_path / "delf", plugin=plugin, stop_at=1, **flags | {"task": "delf"})

    assert "--plugin adds more" in user_error(logdir=tmp_path / "other", **flags)
    plugin.write_text("import evenstep_api\n\n@evenstep_api.register_op\ndef flip_lr(): ...")
    assert "my.py, line 3, failed: `flip_lr` is a built-in op" in user_error(logdir=tmp_path / "parts")
    plugin.unlink()
    assert "--plugin" in user_error(logdir=tmp_path / "parts")
