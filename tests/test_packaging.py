import ast
import importlib.util
import shutil
import subprocess
import sys
import zipfile

import pytest

from tests.harness import ROOT, metrics

PACKAGES = ("base", "settings", "datasets", "models", "trainer", "retrieval", "workflows", "commands")


def test_a_wheel_keeps_to_its_own_name_and_trains_in_any_folder(tmp_path):
    ignored = shutil.ignore_patterns(".*", "data", "runs", "build", "*.egg-info", "__pycache__")
    source = shutil.copytree(ROOT, tmp_path / "source", ignore=ignored)
    build = "from setuptools import build_meta; build_meta.build_wheel('..')"
    subprocess.run([sys.executable, "-c", build], cwd=source, check=True, capture_output=True)
    with zipfile.ZipFile(next(tmp_path.glob("*.whl"))) as wheel:
        assert {name.split("/")[0].split("-")[0] for name in wheel.namelist()} == {"evenstep", "evenstep_api.py"}
        wheel.extractall(tmp_path / "site")
    assert "evenstep = evenstep.main:run" in next(tmp_path.glob("site/*.dist-info/entry_points.txt")).read_text()

    (tmp_path / "site/datasets.py").write_text("raise ImportError('another project of that name')")
    (tmp_path / "elsewhere").mkdir()
    installed = f"import sys; sys.path.insert(0, {str(tmp_path / 'site')!r}); "
    script = (
        installed + f"import evenstep_api, evenstep.base as base; assert base.__file__.startswith({str(tmp_path)!r})"
    )
    subprocess.run([sys.executable, "-c", script], cwd=tmp_path / "elsewhere", check=True, capture_output=True)
    script = installed + "from evenstep.main import run; run()"
    command = [sys.executable, "-c", script, "--recipe=demo", "--max_iters=2", "--deterministic"]
    result = subprocess.run(command, cwd=tmp_path / "elsewhere", capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    assert metrics(tmp_path / "elsewhere/runs/demo")[-1]["step"] == 2


def imports_of(path):
    """Every module that a file imports, at any depth, by its full name."""
    package = ".".join(["evenstep", *path.relative_to(ROOT).parts[:-1]])
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.Import):
            yield from (each.name for each in node.names)
        elif isinstance(node, ast.ImportFrom):
            module = importlib.util.resolve_name("." * node.level + (node.module or ""), package)
            yield from (f"{module}.{each.name}" for each in node.names)


@pytest.mark.parametrize(
    ("package", "allowed"),
    [
        ("base", ()),
        ("settings", ("base",)),
        *((name, ("base", "settings")) for name in PACKAGES[2:6]),
        ("workflows", PACKAGES[:6]),
    ],
)
def test_packages_meet_only_in_workflows(package, allowed):
    names = [name.split(".") for path in (ROOT / package).rglob("*.py") for name in imports_of(path)]
    assert {name[1] for name in names if name[0] == "evenstep"} & set(PACKAGES) - {package} <= set(allowed)
    assert names and not {name[0] for name in names} & set(PACKAGES)


def test_private_tensorflow_and_model_garden_are_kept_in_their_places():
    def importers(prefix):
        paths = [path for package in PACKAGES for path in (ROOT / package).rglob("*.py")]
        return {path.name for path in paths if any(name.startswith(prefix) for name in imports_of(path))}

    assert importers("tensorflow.python") == {"tf_internals.py"}
    assert importers("official") == {"garden.py", "layerwise_optimizers.py"}
