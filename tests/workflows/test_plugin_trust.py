"""Code that came with a logdir or an index runs only when it is typed."""

import os

import pytest

from tests.harness import edit_json, evenstep, fault, printed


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
        assert f"--plugin={recorded}" in fault(command, **flags)
    assert printed("search", plugin="none", **flags) and not (here / "ran").exists()
    assert "running the plugin" in evenstep("search", plugin=recorded, **flags).err and (here / "ran").exists()


@pytest.mark.parametrize(
    "command",
    ["train", "check", "diagnose", "eval", "predict --images=photos", "export --export_path=out"],
)
def test_a_logdir_runs_no_code_of_its_own(here, command):
    (here / "link.py").symlink_to(plant(here / "classifier/notes.txt"))
    edit_json(here / "classifier/config.json", plugin=[str(here / "link.py")])
    assert "may have come with it" in fault(*command.split(), logdir="classifier") and not (here / "ran").exists()


def test_another_users_plugin_is_not_run(here, monkeypatch):
    if os.geteuid() == 0:
        os.chown(here / "plugin.py", 12345, -1)
    monkeypatch.setattr(os, "geteuid", lambda: 54321)
    assert "another user" in fault("eval", logdir="plugin")


def test_ones_own_plugin_runs_is_named_and_can_be_left_out(here):
    flags = {"logdir": "plugin", "images": "photos/red/0.jpg"}
    assert f"running the plugin {here}/plugin.py" in evenstep("predict", **flags).err
    assert "--plugin adds more" in fault("predict", plugin="none", **flags)
    assert printed("predict", plugin="none", **flags | {"logdir": "classifier"})
