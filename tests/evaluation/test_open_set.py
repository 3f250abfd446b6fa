"""`eval --source` for retrieval, and `eval --unknown`."""

import shutil
from types import SimpleNamespace

import numpy as np
import pytest
from PIL import Image

from evenstep.evaluation.sets import what_to_score
from evenstep.models.tasks.classifier import Classifier
from evenstep.scoring.retrieval import average_precision_at_100
from evenstep.settings.inference import EvalSettings
from tests.harness import printed, quick_run, user_error
from tests.samples import write_photos


@pytest.mark.parametrize(
    ("known", "flags", "expected"),
    [
        ("abc", {}, (True, False)),
        ("abx", {}, (True, False)),  # So that the misspelt class is named.
        ("axy", {}, (False, True)),
        ("", {}, (False, True)),
        ("abc", {"retrieval": True}, (True, True)),
        ("abc", {"expand": 7}, (True, True)),
        ("abx", {"retrieval": True}, (False, True)),
        ("xyz", {"retrieval": False}, (True, False)),
    ],
)
def test_a_classifier_searches_in_a_source_only_if_asked_or_if_it_lacks_the_classes(known, flags, expected):
    model = SimpleNamespace(class_names=list(known), has_classifier=bool(known), task=Classifier)
    assert what_to_score(model, list("abc"), EvalSettings(**flags)) == expected


def grey_photos(folder):
    """Dark ones, which even a model of nine steps tells from the tinted photos."""
    for path in write_photos(folder, {"grey": 12}, seed=2).rglob("*.jpg"):
        Image.open(path).convert("L").point(lambda grey: grey // 4).save(path)
    return folder


@pytest.mark.slow
@pytest.mark.parametrize("expand", [0, 2])
def test_a_source_is_scored_as_search_treats_it(delg_run, tmp_path, expand):
    source, strangers = tmp_path / "set", grey_photos(tmp_path / "strangers")
    write_photos(source / "train", {"ant": 4, "bee": 4, "cat": 4}, seed=1)
    write_photos(source / "test", {"ant": 4, "bee": 4, "cat": 3}, seed=3)
    asked = {"source": source, "unknown": strangers, "split_by": "random", "keep_known": 0.75}
    [scores] = printed("eval", logdir=delg_run, expand=expand, **asked)

    quick_run("index", logdir=delg_run, source=source / "train", index_path=tmp_path / "index")
    flags = {"index_path": tmp_path / "index", "min_score": scores["min_score"], "expand": expand, "top_k": 12}
    known, unknown = (printed("search", images=each, **flags) for each in (source / "test", strangers))
    assert scores["min_score"], scores
    hits = [[each["label"] == answer["query"].split("/")[-2] for each in answer["results"]] for answer in known]
    assert scores["map@100"] == pytest.approx(np.mean([average_precision_at_100(each, 4) for each in hits]))
    assert sum(answer["label"] is not None for answer in known) == 9  # Of 11. A twelfth falls among them 3 times in 4.
    assert scores["unknown_rejected"] == np.mean([answer["label"] is None for answer in unknown])


def test_in_one_folder_each_photo_finds_the_others_but_not_its_copies(delg_run, tmp_path):
    source = write_photos(tmp_path / "photos", {"ant": 3, "bee": 1}, seed=1)
    shutil.copy(source / "bee/0.jpg", source / "bee/copy.jpg")
    (source / "ant/2.jpg").write_bytes((source / "ant/2.jpg").read_bytes()[:200])
    assert "ant/2.jpg" in user_error("eval", logdir=delg_run, source=source)
    [scores] = printed("eval", logdir=delg_run, source=source, allow_unreadable=True)
    assert "top1" not in scores and scores["queries"] == 2


@pytest.mark.slow
def test_a_classifiers_threshold_is_for_predict(mlp, tmp_path):
    quick_run(logdir=(run := tmp_path / "run"), **mlp | {"max_iters": 60})
    photos = write_photos(tmp_path / "new", {"red": 5, "green": 5, "blue": 5}, seed=1)
    strangers = grey_photos(tmp_path / "strangers")
    [scores] = printed("eval", logdir=run, source=photos, unknown=strangers, keep_known=0.5, split_by="random")
    answers = printed("predict", logdir=run, images=f"{photos},{strangers}", min_score=scores["min_score"])
    is_kept = [answer["label"] is not None for answer in answers]
    assert sum(is_kept[:15]) == 8 and scores["unknown_rejected"] == pytest.approx(1 - np.mean(is_kept[15:]))
    assert "--unknown: no file or folder matches" in user_error(
        "eval", logdir=run, source=photos, unknown=tmp_path / "none"
    )
