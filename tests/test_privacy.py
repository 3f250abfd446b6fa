"""What evenstep writes tells nothing of the user's machine or cameras, and it leaves a host program as it was."""

import base64
import re
import subprocess
import sys

import pytest
from PIL import Image

from evenstep.base import pages
from tests.harness import ROOT, dry_run, quick_run, snapshot
from tests.samples import write_photos

SECRET = b"Confidential"
# A resume needs the run's paths, and an update those of the sources and their photos.
MAY_HOLD_PATHS = re.compile(r"run/config\.json|index/(index|parts/\d+)\.json")
HOST = """
import csv, logging, sys, warnings
import sklearn, tensorflow
from PIL import Image

def state():
    loggers = [(each.level, each.disabled) for each in map(logging.getLogger, ("tifffile", "tf2onnx", "absl", None))]
    return Image.MAX_IMAGE_PIXELS, csv.field_size_limit(), list(warnings.filters), loggers

Image.MAX_IMAGE_PIXELS = 10**6
before = state()
import evenstep_api
evenstep_api.build(source=sys.argv[1], output_directory=sys.argv[2])
assert state() == before, (state(), before)
"""


def with_pictures(content):
    return content + b"".join(map(base64.b64decode, re.findall(rb'base64,([^"]*)', content)))


def test_a_thumbnail_has_no_comment():
    (photo := Image.new("RGB", (8, 8))).info["comment"] = SECRET
    assert SECRET not in with_pictures(pages.picture(photo).encode())


@pytest.mark.slow
def test_no_output_holds_metadata_or_absolute_paths(tmp_path):
    exif, out = Image.Exif(), tmp_path / "out"
    exif[0x013B] = SECRET.decode()
    paths = sorted(write_photos(tmp_path / "photos", {"ant": 6, "bee": 6}).glob("*/*"))
    for path in paths:
        Image.open(path).copy().save(path, exif=exif, comment=SECRET)
    (table := tmp_path / "list.csv").write_text("".join(f"{path},{path.parent.name}\n" for path in paths))
    small = {"task": "classify", "backbone": "convnet", "image_size": 16, "batch_size": 4, "max_iters": 2}
    dry_run(logdir=out / "run", source=table, split_by="random", **small)
    quick_run("eval", logdir=out / "run")
    quick_run("eval", logdir=out / "run", source=table, output=out / "scores", split_by="random")
    quick_run("audit", source=table, init_from=out / "run", output=out / "audit")
    quick_run("index", logdir=out / "run", source=table, index_path=out / "index")
    quick_run("search", index_path=out / "index", images=paths[0], report=out / "page.html")
    for name in ("export", "a.tflite", "a.onnx"):
        quick_run("export", logdir=out / "run", export_path=out / name)
    files = {str(path.relative_to(out)): with_pictures(content) for path, content in snapshot(out).items()}
    assert not [name for name, content in files.items() if SECRET in content]
    with_paths = [name for name, x in files.items() if any(bytes(each) in x for each in (tmp_path, ROOT))]
    assert [name for name in with_paths if not MAY_HOLD_PATHS.fullmatch(name)] == [] and with_paths


@pytest.mark.slow
def test_the_python_api_leaves_limits_warnings_and_logging_alone(photos, tmp_path):
    subprocess.run([sys.executable, "-c", HOST, photos, tmp_path / "out"], cwd=ROOT, check=True)
