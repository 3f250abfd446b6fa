"""`eval`."""

import csv
import json

import numpy as np
import pytest

from evenstep.scoring.intervals import mean_interval
from tests.harness import metrics, quick_run, user_error
from tests.samples import CUT_SHORT, dot, example, write_shard


@pytest.mark.slow
def test_eval_repeats_the_runs_scores_on_any_devices_and_writes_class_tables(mlp, records, tmp_path):
    sets = {"validation_file_pattern": records / "validation-*", "query_file_pattern": records / "validation-*"}
    quick_run(logdir=tmp_path, index_file_pattern=records / "*-of-*", eval_interval=2, **mlp | sets)
    one, three = (
        json.loads(quick_run("eval", logdir=tmp_path, num_devices=n, batch_size=4, split_by="random", checkpoint=4).out)
        for n in (1, 3)
    )
    logged = {
        tag.removeprefix("validation/"): value for tag, value in metrics(tmp_path)[3].items() if "validation" in tag
    }
    assert (
        one == three
        and {tag: one[tag] for tag in logged} == pytest.approx(logged, rel=1e-5)
        and one["queries"] == 13
        and 0.3 < one["map@100"] < 1
    )
    assert "map@100" in next(tmp_path.glob("best/*.json")).read_text()

    per_class, confusion = (
        list(csv.reader((tmp_path / f"eval/{name}.csv").open())) for name in ("per_class", "confusion")
    )
    matrix = np.array([row[1:] for row in confusion[1:]], int)
    assert confusion[0][1:] == ["blue", "green", "red"] and matrix.sum(axis=1).tolist() == [4, 4, 5]
    assert [int(row[3]) for row in per_class[1:]] == np.diag(matrix).tolist() and np.trace(matrix) == round(
        one["top1"] * 13
    )
    assert one["macro_top1"] == pytest.approx(np.mean(np.diag(matrix) / [4, 4, 5]))
    assert one["top1_interval"] == pytest.approx(mean_interval(np.arange(13) < np.trace(matrix), np.arange(13)))


def test_eval_names_each_image_past_bad_records_and_shows_the_errors(delg_run, tmp_path):
    records = [
        example(image=CUT_SHORT if n == 2 else dot(n), label=n % 3, id=b"=<i>%d" % n, image__group=b"%d" % (n // 3))
        for n in range(9)
    ]
    flags = {
        "validation_file_pattern": write_shard(tmp_path / "shard", records),
        "max_bad_records": 1,
        "retrieval": False,
    }
    scores = json.loads(quick_run("eval", logdir=delg_run, output=tmp_path, num_devices=2, batch_size=2, **flags).out)
    rows = list(csv.DictReader((tmp_path / "predictions.csv").open()))
    expected = [(f"'=<i>{n}", ("blue", "green", "red")[n % 3], str(n // 3)) for n in range(9) if n != 2]
    assert [(row["id"], row["label"], row["group"]) for row in rows] == expected
    is_right = np.array([row["label"] == row["predicted"] for row in rows])
    assert [row["correct"] for row in rows] == [str(int(each)) for each in is_right]
    assert scores["top1_interval"] == mean_interval(is_right, np.array([row["group"] for row in rows]))
    page = (tmp_path / "report.html").read_text()
    assert (
        page.split("confident errors")[1].count("<img")
        == 2 * page.count("Where it looked")
        == 2 * np.sum(~is_right)
        > 0
    )
    assert " taken for " in page and "<i>" not in page


def test_eval_takes_unseen_classes_for_retrieval_only(delg_run, tmp_path):
    shard = write_shard(tmp_path / "shard", [example(image=dot(40 * n), label=70 + n // 3) for n in range(6)])
    scores = json.loads(quick_run("eval", logdir=delg_run, query_file_pattern=shard, index_file_pattern=shard).out)
    assert "top1" not in scores and scores["queries"] == 6
    assert "together" in user_error("eval", logdir=delg_run, query_file_pattern=shard)
    (tmp_path / "labels.txt").write_text("".join(f"class {n}\n" for n in range(72)))
    assert "'class 70'" in user_error("eval", logdir=delg_run, validation_file_pattern=shard)
