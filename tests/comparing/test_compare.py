"""`compare`, on small runs."""

import csv
import shutil

import pytest

import evenstep_api
from tests.harness import edit_json, evenstep, printed, quick_run, user_error
from tests.samples import write_photos

COUNTS = {"blue": 12, "green": 12, "red": 12}


@pytest.fixture(scope="module")
def new_photos(tmp_path_factory):
    return write_photos(tmp_path_factory.mktemp("new"), COUNTS, seed=5)


@pytest.fixture(scope="module")
def runs(mlp, records, tmp_path_factory):
    folder, flags = tmp_path_factory.mktemp("runs"), mlp | {"validation_file_pattern": records / "validation-*"}
    for name, rate in (("idle", 0), ("<good>", 0.1)):
        quick_run(logdir=folder / name, **flags | {"max_iters": 20, "save_interval": 20}, initial_lr=rate)
    return folder / "idle", folder / "<good>"


def test_it_finds_the_better_run_and_says_when_two_cannot_be_told_apart(runs, new_photos, tmp_path):
    flags = {"source": new_photos, "split_by": "random", "output": tmp_path}
    idle, good, same = lines = evenstep_api.compare([*runs, runs[0]], **flags)
    assert [each["logdir"] for each in lines] == [*map(str, runs), str(runs[0])]
    assert good["top1"] == printed("eval", logdir=runs[1], **flags | {"output": tmp_path / "eval"})[0]["top1"]
    assert good["difference"] == pytest.approx(good["top1"] - idle["top1"]) and good["difference_interval"][0] > 0
    assert (idle["difference"], same["difference"], same["differs"], good["differs"]) == (0, 0, False, True)
    assert good["settings"] == {"initial_lr": 0.1} and good["parameters"] == 193 * 64 + 65 * 64 + 65 * 3
    rows, page = list(csv.DictReader((tmp_path / "photos.csv").open())), (tmp_path / "report.html").read_text()
    assert sum(float(row["top1"]) for row in rows if row["run"] == "2") == pytest.approx(36 * good["top1"])
    assert "&lt;good&gt;” is better than" in page and "cannot be told apart" in page and str(runs[0]) not in page
    assert page.count('class="chart"') == 2 and page.count("<figure>") >= 10


def test_what_any_run_has_learnt_is_left_out_whatever_its_class_numbers(mlp, runs, new_photos, tmp_path):
    shutil.copytree(new_photos, tmp_path / "taught", ignore=shutil.ignore_patterns("[0-7].jpg"))
    (tmp_path / "labels.txt").write_text("red\nblue\ngreen\n")
    evenstep("build", source=tmp_path / "taught", output_directory=tmp_path / "data", labels=tmp_path / "labels.txt")
    other = mlp | {"train_file_pattern": tmp_path / "data/train-*", "max_iters": 9, "initial_lr": 0.1}
    quick_run(logdir=tmp_path / "other", **other)
    flags = {"source": new_photos, "split_by": "random", "output": tmp_path}
    lines = printed("compare", runs[1], tmp_path / "other", **flags)
    assert [(each["examples"], each["learnt_examples"]) for each in lines] == [(24, 12)] * 2
    assert lines[1]["top1"] == printed("eval", logdir=tmp_path / "other", **flags)[0]["top1"] > 0.6


@pytest.mark.slow
def test_beside_a_run_for_retrieval_all_are_scored_by_search(runs, small_delg_run, tmp_path):
    first, second = printed("compare", runs[0] / "best", small_delg_run, output=tmp_path)
    assert (first["logdir"], first["settings"]["initial_lr"]) == (str(runs[0] / "best"), 0)
    assert first["queries"] == second["queries"] == 13 and "top1" not in second
    assert second["difference"] == pytest.approx(second["map@100"] - first["map@100"])
    assert "average precision" in (tmp_path / "report.html").read_text()


def test_mistakes_get_a_message(runs, tmp_path):
    assert "two or more runs" in user_error("compare", runs[0])
    assert all("go with --source" in user_error("compare", runs[0], each) for each in (tmp_path / "absent", tmp_path))
    (tmp_path / "report.html").write_text("mine")
    assert "not marked as evenstep's" in user_error("compare", *runs, output=tmp_path)
    for name, level in (("a", 4095), ("b", 65535)):
        edit_json(shutil.copytree(runs[0], tmp_path / name) / "config.json", records_white_level=level)
    assert "different values for white" in user_error("compare", tmp_path / "a", tmp_path / "b", output=tmp_path / "a")
