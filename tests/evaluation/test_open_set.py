"""`eval --source` for retrieval, and `eval --unknown`."""

import shutil
from types import SimpleNamespace

import numpy as np
import pytest

from evenstep.evaluation.evaluating import what_to_score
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
    model = SimpleNamespace(class_names=list(known), task=object())
    assert what_to_score(model, list("abc"), EvalSettings(**flags)) == expected


@pytest.mark.slow
@pytest.mark.parametrize("expand", [0, 2])
def test_a_source_is_scored_as_search_treats_it(delg_run, tmp_path, expand):
    counts = {"ant": 4, "bee": 3, "cat": 3, "dog": 3}
    source, strangers = write_photos(tmp_path / "set/train", counts).parent, tmp_path / "strangers"
    shutil.move(source / "train/dog", strangers)
    for name in ("ant/0.jpg", "ant/1.jpg", "bee/0.jpg", "cat/0.jpg"):
        (source / "test" / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.move(source / "train" / name, source / "test" / name)
    [scores] = printed("eval", logdir=delg_run, source=source, unknown=strangers, keep_known=0.75, expand=expand)

    quick_run("index", logdir=delg_run, source=source / "train", index_path=tmp_path / "index")
    flags = {"index_path": tmp_path / "index", "min_score": scores["min_score"], "expand": expand}
    answers = printed("search", images=f"{source / 'test'},{strangers}", **flags)
    truths = [answer["query"].split("/")[-2] for answer in answers[:4]]
    hits = [
        [each["label"] == truth for each in answer["results"]] for answer, truth in zip(answers, truths, strict=False)
    ]
    assert scores["map@100"] == pytest.approx(np.mean([average_precision_at_100(each, 2) for each in hits]))
    assert sum(answer["label"] is not None for answer in answers[:4]) == 3
    assert scores["unknown_rejected"] == np.mean([answer["label"] is None for answer in answers[4:]])


def test_in_one_folder_each_photo_finds_the_others_but_not_its_copies(delg_run, tmp_path):
    source = write_photos(tmp_path / "photos", {"ant": 3, "bee": 1}, seed=1)
    shutil.copy(source / "bee/0.jpg", source / "bee/copy.jpg")
    (source / "ant/2.jpg").write_bytes((source / "ant/2.jpg").read_bytes()[:200])
    assert "ant/2.jpg" in user_error("eval", logdir=delg_run, source=source)
    [scores] = printed("eval", logdir=delg_run, source=source, allow_unreadable=True)
    assert "top1" not in scores and scores["queries"] == 2


@pytest.mark.slow
def test_a_classifiers_threshold_is_for_predict(delg_run, photos, tmp_path):
    flags = {"logdir": delg_run, "unknown": write_photos(tmp_path / "strangers", {"ant": 5}), "output": tmp_path}
    [scores] = printed("eval", source=photos, retrieval=False, keep_known=0.5, **flags)
    answers = printed("predict", logdir=delg_run, images=f"{photos},{flags['unknown']}", min_score=scores["min_score"])
    is_kept = [answer["label"] is not None for answer in answers]
    assert sum(is_kept[:54]) == 27 and scores["unknown_rejected"] == pytest.approx(1 - np.mean(is_kept[54:]))
    assert "--unknown: no file or folder matches" in user_error("eval", logdir=delg_run, unknown=tmp_path / "none")
