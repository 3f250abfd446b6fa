"""Retrieval has one figure, wherever it is asked for."""

import csv
import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from evenstep.evaluation.record_sets import search_in_training
from tests.harness import ROOT, evenstep, metrics, needs_shared_data, opened, printed, quick_run
from tests.samples import read_examples, write_photos

DELG = {"backbone": "vit_mu4", "backbone_options": "width=16,mlp=32", "image_size": 16, "batch_size": 8, "max_iters": 2}
DELG |= {"delg_global_features": True, "delg_embedding_layer_dim": 16, "autoencoder_dimensions": 8}
SCORES = ("queries", "map@100", "recall@1", "recall@5")


@pytest.fixture(autouse=True)
def in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def figures(scores, prefix=""):
    return pytest.approx([scores[prefix + name] for name in SCORES], abs=1e-6)


@pytest.mark.slow
def test_training_records_a_source_and_search_agree():
    write_photos(Path("set/train"), {"ant": 4, "bee": 4})
    write_photos(Path("set/query"), {"cat": 3, "dog": 2, "emu": 2, "fox": 2}, seed=1)
    write_photos(Path("set/gallery"), {"cat": 4, "dog": 5, "emu": 3, "fox": 4}, seed=2)
    for number, path in enumerate(sorted(Path().glob("set/*/*/*"))):
        path.rename(path.with_name(f"p{number}.jpg"))
    assert "8 training examples" in quick_run(logdir="run", source="set", **DELG).err
    logged = figures(metrics("run")[-1], "validation/")
    assert json.loads(next(Path().glob("run/best/*.json")).read_text())["tag"] == "validation/map@100"
    records = {"query_file_pattern": "run/source_records/query-*", "index_file_pattern": "run/source_records/gallery-*"}
    for data in ({}, records, {"source": "set"}):
        [scores] = printed("eval", logdir="run", split_by="random", **data)
        assert [scores[name] for name in SCORES] == logged
    assert 0.2 < scores["map@100_interval"][0] < scores["map@100"] < 1

    evenstep("index", logdir="run", source="set", index_path="index")
    Path("lines.jsonl").write_text(evenstep("search", index_path="index", source="set", top_k=101).out)
    relevant = {
        path: [each.stem for each in Path("set/gallery", path.parent.name).iterdir()]
        for path in Path().glob("set/query/*/*")
    }
    rows = [f"{path.stem},{' '.join(names)},Public\n" for path, names in relevant.items()]
    Path("solution.csv").write_text("".join(["id,images,Usage\n", *rows]))
    [searched] = printed("score", protocol="gld_retrieval", predictions="lines.jsonl", solution="solution.csv")
    assert searched["public"]["map@100"] == pytest.approx(100 * scores["map@100"], abs=0.01)

    rows = list(csv.DictReader(Path("run/eval/queries.csv").read_text().splitlines()))
    assert len(rows) == 9 and np.mean([float(row["average_precision"]) for row in rows]) == pytest.approx(
        scores["map@100"], abs=1e-5
    )
    page = Path("run/eval/report.html").read_text()
    assert page.split("<section>")[1].count(rows[0]["id"]) == 1 and "taken for" not in page


@pytest.mark.slow
def test_held_out_photos_search_among_the_learnt_ones_and_pick_the_best_weights():
    write_photos(Path("photos"), {"ant": 5, "bee": 5, "cat": 5, "dog": 5})
    quick_run(logdir="run", source="photos", split_by="random", **DELG)
    assert json.loads(next(Path().glob("run/best/*.json")).read_text())["tag"] == "validation/map@100"
    [scores] = printed("eval", logdir="run", source="photos")
    assert [scores[name] for name in SCORES] == figures(metrics("run")[-1], "validation/")
    assert (scores["queries"], scores["learnt_examples"]) == (4, 16)


def test_a_burst_does_not_find_itself(delg_run):
    random = np.random.default_rng(0)
    for scene in range(12):
        (folder := Path("photos", "abc"[scene % 3])).mkdir(parents=True, exist_ok=True)
        pixels = random.integers(0, 250, (2, 2, 3))
        for shot in range(3):
            Image.fromarray((pixels + shot).astype(np.uint8)).resize((32, 32)).save(folder / f"{scene}-{shot}.png")
    flattered, honest = (
        printed("eval", logdir=delg_run, source="photos", output="out", **x)[0] for x in ({"split_by": "random"}, {})
    )
    assert flattered["recall@1"] > 0.9 and honest["recall@1"] < 0.6


def test_of_a_large_set_the_sampled_queries_have_something_to_find():
    write_photos(Path("photos"), {f"class {n}": 5 for n in range(12)})
    evenstep("build", source="photos", output_directory="data", validation_split_size=0.2, split_by="random")
    held_out, train = opened("data/validation-*"), opened("data/train-*")
    queries, gallery = search_in_training(held_out, held_out.labelled(), train, 16)
    assert (
        len(queries) == 4 and len(gallery) == 12 and {x.class_name for x in gallery} <= {x.class_name for x in queries}
    )


@needs_shared_data
def test_matches_from_the_same_camera_do_not_count():
    table = ROOT.parent / "shared/cases/same-camera-matches/list.csv"
    [scores] = printed("eval", init_from="hf:timm/resnet18.a1_in1k", image_size=64, source=table, group_column="camera")
    assert scores["recall@1"] == 0 and scores["map@100"] == pytest.approx(0.279, abs=0.001)


def test_one_learnt_photo_does_not_replace_the_gallery_of_its_class(delg_run, photos, records):
    write_photos(Path("new"), {"ant": 4, "bee": 4}, seed=1)
    shutil.copy(photos / read_examples(records, "train")[0]["image/id"].decode(), "new/ant/learnt.jpg")
    [scores] = printed("eval", logdir=delg_run, source="new", split_by="random", output="out")
    relevant = [row["relevant"] for row in csv.DictReader(Path("out/queries.csv").read_text().splitlines())]
    assert scores["learnt_examples"] == 1 and sorted(relevant) == [*"33334444"]
