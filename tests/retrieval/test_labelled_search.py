"""An index as users keep it: labels, answers of none, stale photos, `embed`, standard input and Python."""

import concurrent.futures
import json
import logging
import os
import re
import shutil
import signal
import tarfile

import numpy as np
import pytest
from PIL import Image

import evenstep_api
from evenstep.datasets.photos.photo import Photo
from evenstep.inference.describer import Describer
from evenstep.retrieval.index_store import Descriptors
from evenstep.retrieval.manifest import FORMAT_VERSION
from evenstep.retrieval.photos import named_photos, source_photos
from evenstep.scoring.result_files import recognition_table
from evenstep.settings.build import SourceFlags
from main import main
from tests.harness import evenstep, finish, launch, printed, quick_run, snapshot, user_error
from tests.samples import write_photos


@pytest.fixture(scope="module")
def shop(delg_run, tmp_path_factory):
    """Its photos and its index. No test may change them."""
    folder = tmp_path_factory.mktemp("shop")
    write_photos(folder / "photos", {"red ant": 3, "=bee": 2}, seed=1)
    evenstep("index", logdir=delg_run, source=folder / "photos", index_path=folder / "index")
    return folder


def test_queries_are_named_in_lines_a_table_and_a_page(shop, tmp_path):
    copies = {"red ant/a.jpg": "red ant/0.jpg", "=bee/b.jpg": "=bee/0.jpg", "=bee/c.jpg": "red ant/1.jpg"}
    queries = write_photos(tmp_path / "queries", {"cat": 0, "red ant": 0, "=bee": 0})
    for name, original in copies.items():
        shutil.copy(shop / "photos" / original, queries / name)
    Image.new("RGB", (40, 40), "white").save(queries / "cat/d.jpg")
    files = {"output": tmp_path / "labels.csv", "report": tmp_path / "page.html"}
    answers = printed("search", index_path=shop / "index", source=queries, min_score=0.99999, top_k=1, **files)
    said = {answer["query"][-5]: answer["label"] for answer in answers}
    assert said == {"a": "red ant", "b": "=bee", "c": "red ant", "d": None}
    page = files["report"].read_text()
    assert (page.count('class="right"'), page.count('class="wrong"')) == (5, 3)

    solution = tmp_path / "solution.csv"
    solution.write_text("id,landmarks,Usage\na,red_ant,Public\nb,=bee,Public\nc,=bee,Public\nd,,Public\n")
    flags = {"protocol": "gld_recognition", "predictions": files["output"], "solution": solution}
    assert printed("score", **flags)[0]["public"]["top1"] == pytest.approx(200 / 3, abs=0.01)
    solution.write_text(solution.read_text().replace("_", " "))
    assert "line 2, has a space within a label" in user_error("score", **flags)


def test_without_a_source_the_page_takes_a_querys_label_from_its_entry_or_its_folder(shop, tmp_path):
    write_photos(tmp_path / "asked", {"=bee": 1, "no label": 1})
    images, page = f"{shop}/photos/red ant/0.jpg,{tmp_path}/asked", tmp_path / "page.html"
    quick_run("search", index_path=shop / "index", images=images, report=page)
    assert re.findall("Its label: (.*?)<", page.read_text()) == ["red ant", "=bee"]


def test_a_query_that_is_asked_twice_has_one_row_in_the_table():
    answers = [{"query": "a.jpg", "label": label, "score": 0.5} for label in ("ant", "bee")]
    assert recognition_table(answers).decode().splitlines()[1:] == ["a,bee 0.5"]


def test_the_names_of_two_results_are_not_scored_as_a_landmark_and_its_score(tmp_path):
    answer = {"query": "q.jpg", "label": "5", "score": 0.5, "results": [{"path": "7.jpg"}, {"path": "9.jpg"}]}
    (lines := tmp_path / "lines.jsonl").write_text(json.dumps(answer))
    (solution := tmp_path / "solution.csv").write_text("id,landmarks,Usage\nq,5,Public\n")
    assert "search --output" in user_error("score", protocol="gld_recognition", predictions=lines, solution=solution)


@pytest.mark.parametrize("labels", [{"a.jpg": "ant", "b.jpg": "bee"}, {"ant", "bee"}, [["ant", "bee"], ["bee"]]])
def test_labels_must_be_single_and_in_the_order_of_their_images(labels):
    with pytest.raises(evenstep_api.UserError, match="a list with one for each image"):
        named_photos([Photo.of("a.jpg"), Photo.of("b.jpg")], labels, None)


def test_flags_without_effect_are_named(released):
    assert "--checkpoint has no effect" in evenstep("index", index_path=released / "index", checkpoint="best").err
    assert "with --unknown" in user_error("eval", logdir=released / "classifier", keep_known=0.5)


def test_an_upload_is_removed_by_the_name_that_it_was_added_with(released):
    index = evenstep_api.open_index(released / "index")
    index.add([released.joinpath("photos/red/0.jpg").read_bytes()] * 2, names=[17, "a b "])
    assert (index.remove(17).removed, index.remove("a b ").removed, len(index)) == (1, 1, 24)


def test_each_path_on_standard_input_is_answered_before_the_next_is_read(shop, monkeypatch, capsys):
    photo = shop / "photos/red ant/0.jpg"

    def lines():
        for line in (f"\ufeff{photo}\r\n", "nowhere.jpg\n", f"'{photo}' \n"):
            yield from ("\n", line)
            answers.append(json.loads(capsys.readouterr().out))

    answers = []
    monkeypatch.setattr("sys.stdin", lines())
    assert main(["search", f"--index_path={shop / 'index'}", "--images=-"]) == 1
    assert answers[0] == answers[2] and answers[0]["label"] == "red ant" and answers[1].keys() == {"query", "error"}


def test_embed_writes_a_plain_array_and_replaces_only_its_own_files(shop, tmp_path):
    flags, paths = {"index_path": shop / "index", "output": tmp_path / "v.npy"}, tmp_path / "v.txt"
    for _ in range(2):
        assert "5 descriptors of width 16" in evenstep("embed", **flags).out
    stored, lines = Descriptors(str(shop / "index")), paths.read_text().splitlines()
    assert lines == sorted(map(str, shop.glob("photos/*/*")))
    np.testing.assert_array_equal(np.load(flags["output"], "r"), [*map(stored.vector_of, lines)])
    paths.write_text("notes\n")
    assert "v.txt exists" in user_error("embed", **flags)
    paths.unlink()
    np.save(flags["output"], np.zeros((5, 16), np.float32))
    assert "v.npy exists" in user_error("embed", **flags)


@pytest.mark.slow
def test_embed_and_python_give_the_descriptors_of_the_index(shop, delg_run, tmp_path):
    (broken := tmp_path / "broken.jpg").write_text("x")
    images, output = f"{broken},{shop / 'photos'}", tmp_path / "v.npy"
    assert "broken.jpg" in user_error("embed", logdir=delg_run, images=images, output=output)
    stored, paths = Descriptors(str(shop / "index")), (tmp_path / "v.txt").read_text().splitlines()
    for vectors in (np.load(output), evenstep_api.load(delg_run).embed(paths)):
        np.testing.assert_allclose(vectors, [*map(stored.vector_of, paths)], atol=1e-5)
    assert "do not compare" in user_error("embed", index_path=shop / "index", scales=1, output=output)


@pytest.mark.slow
def test_a_program_adds_a_class_and_removes_it_while_threads_search(shop, tmp_path):
    folder = shutil.copytree(shop / "index", tmp_path / "index")
    index, other = (evenstep_api.open_index(folder) for _ in range(2))
    photo, level = Image.new("RGB", (50, 40), "white"), logging.getLogger("tensorflow").level
    assert other.search(photo, min_score=0.99999)[0]["label"] is None
    with pytest.raises(evenstep_api.UserError, match="needs a name"):
        index.add(photo, labels="snow")
    with concurrent.futures.ThreadPoolExecutor(3) as pool:
        searches = pool.map(index.search, [shop / "photos/=bee/0.jpg"] * 30)
        assert index.add(photo, labels="snow", names="upload 1").added == 1
        assert {answer["label"] for [answer] in searches} == {"=bee"}
    assert logging.getLogger("tensorflow").level == level
    [answer] = other.search(photo, min_score=0.99999)
    assert answer["results"][0] == {"path": "upload 1", "score": pytest.approx(1, abs=1e-5), "label": "snow"}
    assert answer["label"] == "snow" and index.prune().removed == 0
    assert index.remove(["upload 1", shop / "photos/=bee"]).removed == 3
    assert [each["label"] for each in other.search(photo)[0]["results"]] == ["red ant"] * 3


@pytest.mark.slow
def test_reordering_the_results_changes_neither_label_nor_score(shop, photos):
    index = evenstep_api.open_index(shop / "index")
    ways = ({}, {"top_k": 1}, {"expand": 2}, {"rerank": 3})
    votes = [[(x["label"], x["score"]) for x in index.search(photos / "red/1*", **way)] for way in ways]
    assert votes[1:] == votes[:-1]


def test_batches_keep_the_order_and_new_sizes_are_not_traced(shop):
    describer = evenstep_api.open_index(shop / "index")._searcher.describer
    random = np.random.default_rng(0)
    images = [Photo.of(random.integers(0, 256, (32, width, 3), np.uint8)) for width in (32, 50, 32, 9, 50, 32)]
    together = describer.embed(images)
    np.testing.assert_allclose(together, [describer.embed([each])[0] for each in images], atol=1e-5)
    assert describer.extractor._traced.experimental_get_tracing_count() == 1


@pytest.mark.slow
def test_a_released_index_is_pruned_labelled_and_then_follows_moves(released, monkeypatch):
    folder, query = released / "index", released / "photos/green/0.jpg"
    for path, _, time in json.loads((folder / "parts/000000.json").read_text()):
        os.utime(path, ns=(time, time))  # Git keeps no times.
    before = snapshot(folder)
    (released / "photos/red/0.jpg").unlink()
    result = evenstep("search", index_path=folder, images=query, top_k=24)
    hits = json.loads(result.out)["results"]
    assert [each["stale"] for each in hits if "stale" in each] == ["missing"] and "--prune" in result.err
    assert "has none" in user_error("search", index_path=folder, images=query, min_score=0.5)
    assert "24 photos, 0 added now, 1 stale" in evenstep("index", index_path=folder).out and snapshot(folder) == before

    with monkeypatch.context() as patch:
        patch.setattr(Describer, "_run", None)
        said = evenstep("index", "--prune", index_path=folder, source=released / "photos").out
        assert "23 photos, 0 added now, 23 relabelled, 1 removed, 0 stale" in said
        moved = (released / "photos").rename(released / "moved")
        assert "23 photos, 0 added now, 23 moved, 0 stale" in evenstep("index", index_path=folder, images=moved).out
    assert json.loads((folder / "index.json").read_text())["format_version"] == FORMAT_VERSION
    [answer] = printed("search", index_path=folder, images=moved / "green/0.jpg", top_k=24)
    assert [each["score"] for each in answer["results"]] == [each["score"] for each in hits if "stale" not in each]
    assert answer["label"] == "green"


@pytest.mark.slow
def test_an_index_survives_a_real_kill_while_it_is_rewritten(delg_run, tmp_path):
    source = write_photos(tmp_path / "photos", {"ant": 3, "bee": 3})
    flags = {"index_path": tmp_path / "index", "source": source}
    quick_run("index", logdir=delg_run, **flags)
    (source / "ant/0.jpg").unlink()
    (source / "bee").rename(source / "wasp")
    [killed] = finish(launch(flags, "index", "--prune", mishap="killed_while_tidying_an_index"))
    assert killed.status == -signal.SIGKILL
    assert "5 photos, 0 added now, 0 stale" in evenstep("index", "--prune", **flags).out
    assert sorted(entry.label for entry in Descriptors(str(tmp_path / "index"))) == ["ant"] * 2 + ["wasp"] * 3


@pytest.mark.slow
def test_images_in_an_archive_are_pruned_with_their_source(shop, tmp_path):
    flags = {"index_path": shutil.copytree(shop / "index", tmp_path / "index"), "source": tmp_path / "set.tar"}
    for count, said in ((3, "8 photos, 3 added now, 0 stale"), (2, "7 photos, 0 added now, 1 removed, 0 stale")):
        with tarfile.open(flags["source"], "w") as archive:
            for number in range(count):
                Image.new("RGB", (40, 40), (80 * number, 0, 0)).save(tmp_path / "photo.png")
                (tmp_path / "label").write_text(str(number))
                archive.add(tmp_path / "photo.png", f"{number}.png")
                archive.add(tmp_path / "label", f"{number}.cls")
        assert said in evenstep("index", "--prune", **flags).out
    (loose := tmp_path / "loose").mkdir()
    shutil.copy(tmp_path / "photo.png", loose)
    assert "without a label (1)" in evenstep("index", index_path=flags["index_path"], images=loose).err


def test_a_source_with_several_labels_is_indexed_without_any(shop, tmp_path, capsys):
    paths = sorted(shop.glob("photos/*/*"))[:2]
    (table := tmp_path / "table.csv").write_text(f"path,labels\n{paths[0]},ant|bee\n{paths[1]},ant\n")
    photos, _ = source_photos(SourceFlags(source=str(table), label_separator="|"), ["train"])
    assert [each.class_name for each in photos] == [None, None] and "are not used" in capsys.readouterr().err
