"""`index`, `search` and `match`."""

import json
import pickle
import re
import shlex
import shutil
import signal
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from evenstep.datasets.photos.photo import Photo
from evenstep.inference.describer import Describer
from evenstep.inference.model import open_model
from evenstep.retrieval.matching import match
from evenstep.retrieval.updating import Update
from evenstep.settings.inference import ModelChoice
from tests.harness import ROOT, evenstep, needs, quick_run, user_error

OPENCV_PHOTOS = Path("/usr/share/doc/opencv-doc/examples/data")
RESNET18 = "hf:timm/resnet18.a1_in1k"


def answers(**flags):
    return [json.loads(line) for line in evenstep("search", **flags).out.splitlines()]


@pytest.mark.slow
def test_an_index_grows_survives_interruption_and_keeps_to_its_model(delg_run, photos, tmp_path, monkeypatch):
    folder, run = shutil.copytree(photos / "red", tmp_path / "photos"), shutil.copytree(delg_run, tmp_path / "run")
    flags, calls, store = {"index_path": tmp_path / "index", "images": folder}, [], Update._store

    def interrupted(*arguments):
        store(*arguments)
        calls.append(1)
        if len(calls) == 6:
            signal.raise_signal(signal.SIGINT)

    monkeypatch.setattr(Update, "_store", interrupted)
    evenstep("index", logdir=run, num_devices=1, status=130, **flags)
    shutil.rmtree(run)
    (folder / "broken.jpg").write_text("x")
    result = evenstep("index", **flags)
    assert "21 photos, 15 added" in result.out and "broken.jpg" in result.err

    shutil.copy(photos / "blue/0.jpg", folder / "3.jpg")
    assert "21 photos, 1 added" in evenstep("index", logdir=delg_run, **flags).out
    assert "do not compare" in user_error("index", logdir=delg_run, checkpoint=3, **flags)
    assert "--image_size=32" in user_error("index", init_from=delg_run, image_size=48, **flags)
    assert "other files" in user_error("index", logdir=delg_run, images=folder, index_path=folder)

    [answer] = answers(
        index_path=shutil.move(tmp_path / "index", tmp_path / "moved"), images=photos / "blue/0.jpg", top_k=99
    )
    paths, scores = zip(*(each.values() for each in answer["results"]), strict=True)
    assert len(set(paths)) == len(paths) == 21 and paths[0] == str(folder / "3.jpg")
    assert scores[0] == pytest.approx(1, abs=1e-5) and list(scores) == sorted(scores, reverse=True)


@pytest.mark.slow
@pytest.mark.usefixtures("stand_in_hub")
def test_the_tutorial_ends_in_a_page_where_names_stay_text(photos, tmp_path, monkeypatch):
    shutil.copytree(photos, tmp_path / "photos", ignore=shutil.ignore_patterns("??.jpg", "[6-9].jpg"))
    (tmp_path / "queries").mkdir()
    shutil.copy(photos / "red/1.jpg", tmp_path / 'queries/<img src=x onerror="a">.jpg')
    monkeypatch.chdir(tmp_path)
    tutorial = re.search(r"```sh\n(.*?)```", (ROOT / "docs/search.md").read_text(), re.DOTALL)[1].replace("\\\n", "")
    train, score, index, search = (shlex.split(line)[2:] for line in tutorial.splitlines())
    for command in ([*train, "--image_size=32", "--max_iters=2", "--batch_size=4", "--freeze=backbone"], score, index):
        quick_run(*command)
    [answer] = map(json.loads, evenstep(*search, "--rerank=3").out.splitlines())
    assert answer["results"][0]["path"].endswith("photos/red/1.jpg") and answer["results"][0]["inliers"] > 20
    assert ["inliers" in each for each in answer["results"]] == [True] * 3 + [False] * 7
    page = (tmp_path / "results.html").read_text()
    assert page.count("<img") == page.count('src="data:image/jpeg') == 11 and "&lt;img src=x onerror=&quot;a" in page


def test_oxfords_queries_are_cropped(delg_run, photos, tmp_path):
    (tmp_path / "jpg").mkdir()
    whole = Image.new("RGB", (90, 60))
    for name, left in (("red", 0), ("blue", 45)):
        Image.open(photos / f"{name}/0.jpg").resize((45, 60)).save(tmp_path / f"jpg/{name}.png")
        whole.paste(Image.open(tmp_path / f"jpg/{name}.png"), (left, 0))
    whole.save(tmp_path / "jpg/q.png")
    truth = {
        "imlist": ["red", "blue"],
        "qimlist": ["q"],
        "gnd": [{"easy": [1], "hard": [], "junk": [], "bbx": [45, 0, 90, 60]}],
    }
    (tmp_path / "gnd.pkl").write_bytes(pickle.dumps(truth))
    flags = {"images": tmp_path / "jpg", "index_path": tmp_path / "index"}
    evenstep("index", logdir=delg_run, max_side=1024, **flags)
    [answer] = answers(crops=tmp_path / "gnd.pkl", **flags)
    assert answer["results"][0] == {"path": str(tmp_path / "jpg/blue.png"), "score": pytest.approx(1, abs=1e-5)}


@needs(OPENCV_PHOTOS, "Debian's opencv-doc")
def test_match_recovers_a_warp_and_tells_the_same_place_from_others(tmp_path):
    photo = Image.open(OPENCV_PHOTOS / "leuvenA.jpg").resize((400, 300))
    warp = np.array([[0.85, 0.12, 20], [-0.1, 0.9, 35], [0, 0, 1]])
    photo.save(tmp_path / "a.png")
    photo.transform(photo.size, Image.Transform.AFFINE, np.linalg.inv(warp)[:2].ravel(), Image.Resampling.BICUBIC).save(
        tmp_path / "b.png"
    )
    result = evenstep(
        "match", init_from=RESNET18, images=f"{tmp_path}/a.png,{tmp_path}/b.png", output=tmp_path / "m.jpg"
    )
    corners = np.array([[0, 400, 0, 400], [0, 0, 300, 300], [1, 1, 1, 1]])
    assert np.linalg.norm((json.loads(result.out)["affine"] - warp[:2]) @ corners, axis=0).max() < 10
    assert Image.open(tmp_path / "m.jpg").size == (1400, 525)

    describer = Describer(open_model(ModelChoice(init_from=RESNET18)), max_side=256)
    names = ("leuvenA.jpg", "leuvenB.jpg", "fruits.jpg", "building.jpg")
    first, *others = (describer.local_features(Photo.of(str(OPENCV_PHOTOS / name))) for name in names)
    same, *unrelated = (len(match(first, other).inliers) for other in others)
    assert same > 3 * max(unrelated), (same, unrelated)
