"""The project installs in each way that pip offers, and its packages keep to their layers."""

import ast
import graphlib
import importlib.util
import itertools
import json
import shutil
import subprocess
import sys
import sysconfig
import venv
import zipfile
from pathlib import Path

import pytest

from evenstep.base.version import VERSION
from tests.harness import ROOT, metrics

# Each floor imports only from those before it.
FLOORS = (
    *(["base"], ["settings", "classes"], ["datasets", "models"], ["trainer"], ["inference"], ["retrieval"]),
    *(
        ["scoring", "lookalikes"],
        ["evaluation"],
        ["adapting"],
        ["planning"],
        ["auditing", "comparing", "diagnosis", "exporting", "replaying"],
        ["commands"],
        ["api"],
    ),
)
PACKAGES = [package for floor in FLOORS for package in floor]


def run(*command, cwd):
    result = subprocess.run(command, cwd=cwd, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


@pytest.fixture
def source(tmp_path):
    """A copy of the working tree, so that building leaves nothing in it."""
    ignored = shutil.ignore_patterns(".*", "data", "runs", "build", "dist", "tests", "*.egg-info", "__pycache__")
    return shutil.copytree(ROOT, tmp_path / "source", ignore=ignored)


@pytest.fixture
def install(tmp_path):
    """Installs into a new environment, and returns its site-packages.

    It sees our dependencies through a line in a .pth file. Python reads no further .pth files in a folder that is added
    so, which hides our own editable install.
    """
    venv.create(environment := tmp_path / "environment", symlinks=True)
    [site] = environment.glob("lib/python*/site-packages")
    (site / "dependencies.pth").write_text("\n".join(sysconfig.get_path(name) for name in ("purelib", "platlib")))
    (site / "datasets.py").write_text("raise ImportError('another project of that name')")
    python = environment / "bin/python"
    run(python, "-c", "from importlib.util import find_spec; assert not find_spec('evenstep_api')", cwd=tmp_path)

    def install(*what):
        options = ("--no-deps", "--no-build-isolation", "--no-index", "--no-cache-dir", "--ignore-installed")
        run(python, "-m", "pip", "install", "--disable-pip-version-check", *options, *what, cwd=tmp_path)
        return site

    return install


def assert_the_api_works(folder, home):
    """`folder` is a copy of the released files, and `home` is where the code must come from."""
    script = """
import json, sys, evenstep_api
[row] = evenstep_api.load("classifier").predict("photos/red/0.jpg")
files = [each.__file__ for name, each in sys.modules.items() if name.startswith(("evenstep.", "evenstep_api"))
         and getattr(each, "__file__", None)]
print(json.dumps([row["label"], row["score"], evenstep_api.__file__, files]))
"""
    label, score, api, files = json.loads(run(folder.parent / "environment/bin/python", "-c", script, cwd=folder))
    expected = json.loads((folder / "outputs.json").read_text())["classifier"]["predict"][0]
    assert (label, score) == (expected["label"], pytest.approx(expected["score"], rel=2e-3))
    assert api == str(home / "evenstep_api/__init__.py") and len(files) > 50
    assert all(Path(file).is_relative_to(home) for file in files)


@pytest.mark.slow
def test_a_wheel_keeps_to_its_own_name_and_trains_in_any_folder(source, install, released, tmp_path):
    run(sys.executable, "-c", "from setuptools import build_meta; build_meta.build_wheel('..')", cwd=source)
    [path] = tmp_path.glob("*.whl")
    with zipfile.ZipFile(path) as wheel:
        assert {name.split("/")[0].split("-")[0] for name in wheel.namelist()} == {"evenstep", "evenstep_api"}
        assert {"evenstep/py.typed", "evenstep_api/py.typed", "evenstep_api/commands.pyi"} <= set(wheel.namelist())
    site = install(path)
    assert "evenstep = evenstep.main:run" in next(site.glob("evenstep-*.dist-info/entry_points.txt")).read_text()
    assert_the_api_works(released, site)
    run(tmp_path / "environment/bin/evenstep", "--recipe=demo", "--max_iters=2", "--deterministic", cwd=released)
    assert metrics(released / "runs/demo")[-1]["step"] == 2


@pytest.mark.slow
def test_it_installs_from_a_git_url(source, install, released):
    author = ("-c", "user.name=test", "-c", "user.email=test@example.invalid", "-c", "commit.gpgsign=false")
    for command in (("init",), ("add", "."), (*author, "commit", "--message=All")):
        run("git", *command, cwd=source)
    assert_the_api_works(released, install(f"git+{source.as_uri()}"))


@pytest.mark.slow
def test_it_installs_in_editable_mode(source, install, released, tmp_path):
    install("--editable", source)
    assert_the_api_works(released, source)
    assert run(tmp_path / "environment/bin/evenstep", "--version", cwd=released) == f"evenstep {VERSION}\n"


def imports_of(path):
    """Every module that a file imports, at any depth, by its full name."""
    package = ".".join(["evenstep", *path.relative_to(ROOT).parts[:-1]])
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.Import):
            yield from (each.name for each in node.names)
        elif isinstance(node, ast.ImportFrom):
            module = importlib.util.resolve_name("." * node.level + (node.module or ""), package)
            yield from (f"{module}.{each.name}" for each in node.names)


@pytest.mark.parametrize("package", PACKAGES)
def test_a_package_imports_only_from_the_floors_below(package):
    allowed = {each for floor in itertools.takewhile(lambda floor: package not in floor, FLOORS) for each in floor}
    names = [name.split(".") for path in (ROOT / package).rglob("*.py") for name in imports_of(path)]
    assert {name[1] for name in names if name[0] == "evenstep"} & set(PACKAGES) - {package} <= allowed
    assert names and not {name[0] for name in names} & set(PACKAGES)


def test_no_modules_import_each_other_in_a_circle():
    paths = [path for package in PACKAGES for path in (ROOT / package).rglob("*.py")]
    modules = {".".join(["evenstep", *path.relative_to(ROOT).with_suffix("").parts]): path for path in paths}
    needs = {
        name: {each if each in modules else each.rpartition(".")[0] for each in imports_of(path)} & modules.keys()
        for name, path in modules.items()
    }
    assert len([*graphlib.TopologicalSorter(needs).static_order()]) == len(modules) > 200


def test_private_tensorflow_and_model_garden_are_kept_in_their_places():
    def importers(prefix):
        paths = [path for package in PACKAGES for path in (ROOT / package).rglob("*.py")]
        return {path.name for path in paths if any(name.startswith(prefix) for name in imports_of(path))}

    assert importers("tensorflow.python") == {"tf_internals.py"}
    assert importers("official") == {"garden.py", "layerwise_optimizers.py"}
