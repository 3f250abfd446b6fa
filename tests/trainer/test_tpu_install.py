"""The advice for a TPU that cannot be used, given stand-ins for the installed packages."""

import configparser

import pytest

from evenstep.trainer.distribute.strategies import _remedy
from tests.harness import ROOT


def pins():
    (setup := configparser.ConfigParser()).read(ROOT / "setup.cfg")
    return dict(line.split("==") for line in setup["options.extras_require"]["tpu"].split())


@pytest.mark.parametrize(
    ("library", "versions", "words"),
    [
        ("TPU", {}, "no other process"),
        ("plain", {}, f"--force-reinstall --no-deps tensorflow-tpu=={pins()['tensorflow-tpu']}"),
        ("TPU", {"libtpu": "0.0.55"}, f"not 0.0.55: pip install libtpu=={pins()['libtpu']}"),
    ],
)
def test_a_broken_installation_is_named(tmp_path, monkeypatch, library, versions, words):
    (tmp_path / "libtensorflow_cc.so.2").write_text(library)
    for name, version in (pins() | versions).items():
        (info := tmp_path / f"{name.replace('-', '_')}-{version}.dist-info").mkdir()
        (info / "METADATA").write_text(f"Name: {name}\nVersion: {version}\n")
        (info / "RECORD").write_text("libtensorflow_cc.so.2,,3\n")
    monkeypatch.syspath_prepend(tmp_path)
    assert words in _remedy()
