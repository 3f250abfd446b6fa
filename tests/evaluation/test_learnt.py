"""No score counts a photo that the model has learnt."""

import csv
import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import ExifTags, Image

from evenstep.datasets.photos.learnt import Learnt
from evenstep.datasets.records import identities
from evenstep.inference import lineage
from tests.harness import config, dry_run, evenstep, metrics, printed, slow_cases, user_error
from tests.samples import example, read_examples, write_photos, write_shard

MLP = {"task": "classify", "backbone": "mlp", "image_size": 8, "batch_size": 4, "max_iters": 2}
FROM_PHOTOS = MLP | {"source": "photos", "split_by": "random"}


@pytest.fixture(autouse=True)
def in_folder_with_photos(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_photos(tmp_path / "photos", {"ant": 10, "bee": 10})


def counts(**flags):
    [scores] = printed("eval", split_by="random", **flags)
    return scores["examples"], scores["learnt_examples"]


def ids(logdir, split):
    return {each["image/id"].decode() for each in read_examples(Path(logdir, "source_records"), split)}


def test_a_set_finds_any_form_of_a_photo_and_no_unreadable_one():
    learnt = Learnt.of([[2**64 - 1, 7], [0, 0], [7, 3]]) | Learnt.of([5])
    assert learnt.identities.tolist() == [3, 5, 7, 2**64 - 1]
    assert learnt.has([[1, 2**64 - 1], [2**64 - 2, 4], [0, 0]]).tolist() == [True, False, False]


def test_learnt_photos_are_known_after_renaming_other_metadata_and_conversion():
    on_its_side = Image.Exif()
    on_its_side[ExifTags.Base.Orientation] = 6
    for path in Path("photos/ant").iterdir():
        Image.open(path).save(path, exif=on_its_side)
    dry_run(logdir="run", max_side=40, **FROM_PHOTOS)
    shutil.rmtree("run/source_records")
    for path in shutil.copytree(Path("photos"), Path("moved")).glob("*/*"):
        content = path.read_bytes()
        path.rename(path.with_name(f"new {path.name}")).write_bytes(content[:2] + b"\xff\xfe\x00\x04hi" + content[2:])
    assert counts(logdir="run", source="photos") == counts(init_from="run/delf_weights", source="moved") == (4, 16)
    write_photos(Path("new"), {"ant": 10, "bee": 10}, seed=1)  # The same names.
    assert counts(logdir="run", source="new") == (20, 0)


def test_a_set_of_learnt_photos_alone_is_refused_before_training_and_by_eval():
    evenstep("build", source="photos", output_directory="data", validation_split_size=0.2, split_by="random")
    evenstep("build", "--overwrite", source="photos", output_directory="data")
    data = {"train_file_pattern": "data/train-*", "validation_file_pattern": "data/validation-*"}
    assert "every photo of the validation data (4)" in user_error(logdir="run", **MLP | data)
    assert "Leak: training also has 4 of the 4" in evenstep("check", status=1, image_size=8, **data).out
    dry_run(logdir="run", train_file_pattern="data/train-*", **MLP)
    shutil.rmtree("data")
    assert "every photo of --source=photos (20)" in user_error("eval", logdir="run", source="photos")


def test_other_peoples_records_are_identified_after_the_start(monkeypatch):
    records = [
        example(image=path.read_bytes(), label=int("bee" in str(path))) for path in sorted(Path().glob("photos/*/*"))
    ]
    data = {
        "train_file_pattern": write_shard("train", records[:15]),
        "validation_file_pattern": write_shard("val", records[12:]),
    }
    work_out, seen = identities._work_out, []
    monkeypatch.setattr(
        identities, "_work_out", lambda *x: seen.append(Path("run/config.json").exists()) or work_out(*x)
    )
    assert "left out 3 of the 8 photos" in dry_run(logdir="run", **MLP | data).err and seen == [True, True]
    assert [metrics("run")[-1][f"validation/{tag}"] for tag in ("examples", "learnt_examples")] == [5, 3]
    Path("train").unlink()
    assert counts(logdir="run") == (5, 3)


@pytest.mark.parametrize(
    "flag", slow_cases(("init_from", "imagenet_checkpoint", "teacher"), lambda flag: flag != "init_from")
)
def test_what_an_ancestor_has_learnt_stays_in_training_and_outlives_it(flag):
    dry_run(logdir="first", validation_split_size=0.5, **FROM_PHOTOS)
    learnt = ids("first", "train")
    for path in Path().glob("photos/*/*"):  # Other names would draw another split.
        path.rename(path.with_name(f"x{path.name}"))
    dry_run(logdir="second", **FROM_PHOTOS | {flag: "first"})
    held_out = ids("second", "validation")
    assert len(held_out) == 4 and not {name.replace("/x", "/") for name in held_out} & learnt
    shutil.rmtree("first")
    write_photos(Path("other"), {"ant": 3, "bee": 3}, seed=1)
    dry_run(logdir="third", init_from="second", validation_split="none", **FROM_PHOTOS | {"source": "other"})
    shutil.rmtree("second")
    assert counts(logdir="third", source="photos") == (4, 16)
    advised = user_error(logdir="fourth", init_from="third", **FROM_PHOTOS | {"source": "other"})
    assert "has learnt these photos" in advised and "--validation_split=none" in advised


def test_eval_keeps_the_runs_exclusions_wherever_its_source_goes():
    Path("leaks.txt").write_text("ant/0.jpg\nant/1.jpg\nant/2.jpg\nant/3.jpg\nant/4.jpg\n")
    dry_run(logdir="run", exclude="leaks.txt", **FROM_PHOTOS)
    assert counts(logdir="run", source="photos") == (3, 12)
    Path("leaks.txt").unlink()
    assert counts(logdir="run", source=Path("photos").rename("moved")) == (3, 12)


def test_a_doubted_label_never_takes_a_photo_out_of_a_score():
    dry_run(logdir="run", **FROM_PHOTOS)
    write_photos(Path("new"), {"ant": 3, "bee": 3}, seed=1)
    Path("findings.csv").write_text("kind,set,id\nlabel,all,ant/0.jpg\nlabel,test,ant/1.jpg\nduplicate,all,bee/0.jpg\n")
    assert counts(logdir="run", source="new", exclude="findings.csv") == (5, 0)


def test_a_report_on_other_data_goes_beside_the_first():
    dry_run(logdir="run", **FROM_PHOTOS)
    counts(logdir="run")
    first = Path("run/eval/report.html").read_bytes()
    for _ in range(2):
        counts(
            logdir="run", source=write_photos(Path("new"), {"ant": 3}, seed=1) if not Path("new").exists() else "new"
        )
    assert Path("run/eval/report.html").read_bytes() == first and len([*Path().glob("run/eval/new-*/report.html")]) == 1
    counts(logdir="run", checkpoint="best")
    assert len([*Path().glob("run/eval/**/report.html")]) == 2


@pytest.mark.slow
def test_a_class_that_only_the_test_split_has_gets_no_row_and_counts_as_wrong():
    write_photos(Path("set/train"), {"bee": 5, "cat": 5})
    write_photos(Path("set/test"), {"ant": 2, "bee": 2, "cat": 2}, seed=1)
    dry_run(logdir="run", **FROM_PHOTOS | {"source": "set"})
    assert (config("run")["num_classes"], config("run")["class_names"]) == (2, ["bee", "cat"])
    for data in ({"source": "set"}, {"validation_file_pattern": "run/source_records/test-*"}):
        [scores] = printed("eval", logdir="run", output="out", split_by="random", **data)
        rows = list(csv.DictReader(Path("out/predictions.csv").read_text().splitlines()))
        assert [row["correct"] for row in rows if row["label"] == "ant"] == ["0", "0"] and scores[
            "top5"
        ] == pytest.approx(4 / 6)
    assert "ant" in evenstep("check", logdir="run").out


def test_build_and_train_split_alike():
    dry_run(logdir="run", source="photos", **MLP)
    evenstep("build", source="photos", output_directory="data", validation_split_size=0.2)
    built = read_examples(Path("data"), "validation")
    assert built == read_examples(Path("run/source_records"), "validation") and all("image/group" in x for x in built)


def test_a_damaged_record_is_named_and_can_be_worked_out_again():
    dry_run(logdir="run", **FROM_PHOTOS)
    (own := Path("run", lineage.FOLDER, lineage.OWN)).write_text(json.dumps("damaged"))
    assert "remove it" in user_error("eval", logdir="run", source="photos")
    own.unlink()
    assert counts(logdir="run", source="photos") == (4, 16)


@pytest.mark.slow
def test_learnt_photos_are_known_after_two_conversions():
    evenstep("build", source="photos", output_directory="data", max_side=24)
    dry_run(logdir="run", **FROM_PHOTOS | {"source": "data/train-*", "max_side": 16})
    assert counts(logdir="run", source="photos") == (4, 16)


@pytest.mark.slow
def test_deep_images_are_known_at_any_white_level():
    for number, values in enumerate(np.random.default_rng(0).integers(0, 4096, (10, 9, 9), np.uint16)):
        (folder := Path("deep", "ab"[number % 2])).mkdir(parents=True, exist_ok=True)
        Image.fromarray(values).save(folder / f"{number}.png")
    evenstep(
        "build",
        source="deep",
        output_directory="data",
        white_level=3000,
        max_side=8,
        split_by="random",
        validation_split_size=0.2,
    )
    dry_run(logdir="run", train_file_pattern="data/train-*", **MLP)
    assert counts(logdir="run", source="deep") == counts(logdir="run", source="deep", white_level=3000) == (2, 8)


@pytest.mark.slow
def test_excluded_test_photos_stay_out_unless_they_are_all_that_is_asked_about():
    Path("set").mkdir()
    Path("photos").rename("set/train")
    write_photos(Path("set/test"), {"ant": 3, "bee": 3}, seed=1)
    Path("leaks.txt").write_text("test/bee/0.jpg\ntest/bee/1.jpg\ntest/bee/2.jpg\n")
    dry_run(logdir="run", exclude="leaks.txt", **FROM_PHOTOS | {"source": "set"})
    assert counts(logdir="run", source="set/test") == (3, 0)
    shutil.rmtree("set/test/ant")
    assert counts(logdir="run", source="set/test") == (3, 0)
