"""Data as people really lay it out. Where a message advises flags, the test follows the advice."""

import collections
import gzip
import json
import lzma
import re
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from evenstep.base.errors import UserError
from evenstep.classes.matching import match_classes
from evenstep.datasets.building.exclusion import open_source
from evenstep.datasets.images.reading import read_picture
from evenstep.datasets.photos.splits import splits_of_files
from evenstep.settings.build import BuildSettings
from tests.datasets.sources.test_source_layouts import in_a_new_folder, write  # noqa: F401
from tests.datasets.sources.test_source_shards import write_parquet
from tests.harness import advised, evenstep, user_error
from tests.samples import dot, read_examples, tar_bytes


def photos(source=".", **flags):
    return open_source(BuildSettings(source=source, **flags)).images


def counts(source=".", **flags):
    return collections.Counter(f"{each.split} {each.label}".strip() for each in photos(source, **flags))


def refusal(source=".", **flags):
    with pytest.raises(UserError) as caught:
        photos(source, **flags)
    return str(caught.value)


def test_folders_below_first_letters_are_the_classes():
    write("a/airfield/0.jpg", "a/attic/old/0.jpg", "a/attic/new/0.jpg", "b/barn/0.jpg")
    assert [*counts()] == ["airfield", "attic/new", "attic/old", "barn"]


def test_folders_below_classes_are_groups_and_the_advice_gives_the_other_readings(capsys):
    write(
        *(f"in/{kind}/scans/p{patient}/{n}.png" for kind in ("ill", "well") for patient in range(5) for n in range(3))
    )
    said = evenstep("build", source="in", output_directory="out", validation_split_size=0.2, split_by="random").err
    sides = [
        {each["image/id"].split(b"/")[2] for each in read_examples(Path("out"), x)} for x in ("train", "validation")
    ]
    assert [*map(len, sides)] == [4, 1] and not sides[0] & sides[1]
    as_classes, ignored = re.findall(r"--label_pattern='(.*?)'", said)
    assert len(counts("in", label_pattern=as_classes)) == 10
    assert {(each.label, each.group) for each in photos("in", label_pattern=ignored)} == {("ill", ""), ("well", "")}


def test_folders_below_classes_may_be_splits():
    write("cat/train/0.jpg", "cat/test/0.jpg", "dog/train/0.jpg")
    assert counts() == {"train cat": 1, "test cat": 1, "train dog": 1}


def test_folders_are_splits_if_they_differ_only_in_that_word():
    write("a/seg_train/x/0.jpg", "a/seg_test/x/0.jpg", "a/seg_pred/0.jpg", "b/train_station/0.jpg", "b/test_tube/0.jpg")
    assert [*counts("a")] == ["train x", "test x"] and [*counts("b")] == ["test_tube", "train_station"]
    write("c/train/x/0.jpg", "c/eval/x/0.jpg")
    assert [*counts("c")] == ["train x", "eval x"]


@pytest.mark.parametrize(
    ("names", "expected"),
    [
        ("great_dane_1 great_dane_12 Sphynx_3 Sphynx_4", {"great_dane": 2, "Sphynx": 2}),
        ("images/cat.0 images/cat.1 images/dog.0 images/dog.1", {"cat": 2, "dog": 2}),
        ("train/cat.0 train/cat.1 train/dog.0 train/dog.1 test/1", {"train cat": 2, "train dog": 2}),
        (
            "box_train/02_c1s1_0 box_train/02_c2s1_0 box_train/07_c1s1_0 box_train/07_c1s1_1 query/01_c1s1_0 "
            "box_test/01_c2s1_0 box_test/-1_c2s1_0",
            {"train 02": 2, "train 07": 2, "query 01": 1, "gallery 01": 1, "gallery -1": 1},
        ),
    ],
)
def test_labels_in_file_names_are_read_by_the_pattern_that_is_offered(names, expected):
    write(*(f"{name}.jpg" for name in names.split()))
    assert counts(**(flags := advised(refusal()))) == expected
    assert {each.group for each in photos(**flags)} == ({"c1", "c2"} if "query" in names else {""})


def test_a_pattern_that_does_not_fit_is_explained():
    write("cat_1.jpg", "other.jpg")
    assert "other.jpg" in refusal(label_pattern="(.+)_")
    for pattern, words in (("(", "no regular expression"), ("cat", "needs parentheses")):
        assert words in user_error("build", source=".", output_directory="out", label_pattern=pattern)


def test_masks_are_no_examples(capsys):
    write("ill/a (1).png", "ill/a (1)_mask.png", "ill/a (1)_mask_1.png", "well/images/b.jpg", "well/masks/b.png")
    write("masked/a (1)_mask.png", "x/mustang.jpg", "x/mustang_gt.jpg")
    assert [each.name for each in photos()] == [
        "ill/a (1).png",
        "masked/a (1)_mask.png",
        "well/images/b.jpg",
        "x/mustang.jpg",
        "x/mustang_gt.jpg",
    ]
    assert "masks of other images (3)" in capsys.readouterr().err


def test_a_logdir_within_the_source_is_no_class():
    write("cat/0.jpg", "runs/a/delf_weights.index", "runs/a/source_records/x", "index/index.json", "index/model/x")
    assert counts() == {"cat": 1}


def test_numbers_match_by_value():
    write("in/00000/a.png", "in/00002/a.png", "0.png", test_dot_csv="path,label\n0.png,2\n")
    evenstep("build", source="in", output_directory="out")
    evenstep("build", source="test.csv", output_directory="out", split="test")
    assert Path("out/labels.txt").read_text() == "00000\n00002\n"
    assert read_examples(Path("out"), "test")[0]["image/class/label"] == 1
    assert match_classes(["0", "2"], ["00", "01", "02"]) == [0, 2] == match_classes(["05", "07"], ["5", "6", "7"])
    write("in/2/b.png")
    assert counts("in") == {"00000": 1, "00002": 2}


def test_blanks_and_uncertain_marks_count_as_absent_and_patients_stay_together(capsys):
    rows = ["Path,Age,Edema,Mass", "patient1/a.jpg,40,1.0,", "patient1/b.jpg,40,-1.0,1.0", "patient2/a.jpg,50,,"]
    write(*(row.split(",")[0] for row in rows[1:]), list_dot_csv="\n".join(rows))
    found = photos("list.csv", **advised(refusal("list.csv")))
    assert [(each.label, each.group) for each in found] == [
        ("Edema", "patient1"),
        ("Mass", "patient1"),
        ("", "patient2"),
    ]
    assert "a blank and -1 count as absent" in capsys.readouterr().err


def test_paths_of_another_machine_are_found_below_the_folder_that_is_offered():
    write("media/up/1/a.jpg", "media/up/1/b.jpg", list_dot_csv="image,label\n/data/up/1/a.jpg,x\n/data/up/1/b.jpg,y")
    assert [each.name for each in photos("list.csv", **advised(refusal("list.csv")))] == ["a.jpg", "b.jpg"]


def test_absolute_paths_in_a_table_become_relative_ids(tmp_path):
    write("cat/a.jpg", "dog/a.jpg", list_dot_csv=f"{tmp_path}/cat/a.jpg,x\n{tmp_path}/dog/a.jpg,y")
    assert [each.name for each in photos("list.csv")] == ["cat/a.jpg", "dog/a.jpg"]


def listed(heading, labels):
    rows = "".join(f"{number}.jpg,{label}\n" for number, label in enumerate(labels))
    write(*(f"{number}.jpg" for number in range(len(labels))), list_dot_csv=f"path,{heading}\n{rows}")
    return "list.csv"


def test_measurements_are_no_classes():
    assert "no regression" in refusal(listed("label", [n % 29 / 7 for n in range(30)]), label_column="label")
    assert "add --label_column=age" in refusal(listed("age", [20 + n % 15 for n in range(30)]))
    assert len(counts("list.csv", label_column="age")) == 15 == len(counts(listed("person", [*range(15)] * 2)))
    assert len(counts(listed("stars", [n % 10 / 2 for n in range(30)]))) == 10


def test_the_label_minus_one_is_none_unless_it_stands_against_one():
    files = {f"{n}.{kind}": data for n in range(3) for kind, data in (("png", dot(n)), ("cls", b"%d" % (n - 1)))}
    Path("a.tar").write_bytes(tar_bytes(files))
    pq.write_table(pa.table({"image": [dot()] * 3, "label": [-1, 0, 1]}), "a.parquet")
    assert [*counts("a.tar")] == [*counts("a.parquet")] == ["0", "1"]
    assert len(counts(listed("grade", [-1, 0, 1, 2]), label_column="grade")) == 4
    assert [*counts(listed("label", [-1, 1]))] == ["-1", "1"] and [*counts(listed("label", [-1, 3]))] == ["3"]


@pytest.mark.parametrize(
    "expected",
    [
        {"partial-train/0000.parquet": "train", "partial-validation/0000.parquet": "validation"},
        {"train/0.parquet": "train", "test/0.parquet": "test", "test_corrupted/0.parquet": "test_corrupted"},
        {"train-00000-of-00001-0a1b.parquet": "train", "train_noisy-00000-of-00001.parquet": "train_noisy"},
        {"train.parquet": "train", "id_val.parquet": "id_val", "ood_val.parquet": "ood_val", "eval.parquet": "eval"},
        {"train.tar": "train", "train_part2.tar": "train", "val-9e1d.tar": "validation", "val_b.tar": "validation"},
        {"cats_train_a.tar": "train", "cats_train_b.tar": "train", "cats_val_003.tar": "validation"},
    ],
)
def test_a_split_that_is_not_plainly_ours_keeps_its_name(expected):
    assert splits_of_files([*expected], ".") == expected


@pytest.mark.parametrize("name", ["a.tar", "a.jsonl", "a.csv", "a.parquet"])
def test_a_split_column_that_is_filled_in_late_is_seen(name):
    rows = [{"label": "ab"[n % 2]} | ({"split": "test"} if n > 203 else {}) for n in range(210)]
    write(*(f"{n}.png" for n in range(210)))
    files = {
        f"{n}.{kind}": x
        for n, row in enumerate(rows)
        for kind, x in (("png", dot()), ("json", json.dumps(row).encode()))
    }
    Path("a.tar").write_bytes(tar_bytes(files))
    rows = [{"path": f"{n}.png"} | row for n, row in enumerate(rows)]
    Path("a.jsonl").write_text("\n".join(map(json.dumps, rows)))
    Path("a.csv").write_text("\n".join(["path,label,split", *(",".join(row.values()) for row in rows)]))
    pq.write_table(pa.Table.from_pylist([{"split": None} | row for row in rows]), "a.parquet")
    assert counts(name) == {"a": 102, "b": 102, "test a": 3, "test b": 3}


def test_braces_and_other_packers_are_read_and_missing_shards_named():
    for n in (0, 1):
        Path(f"s-00{n}.tar.xz").write_bytes(lzma.compress(tar_bytes({"a.png": dot(n), "a.cls": b"x"})))
    assert [read_picture(each.origin).rgb.getpixel((0, 0))[0] for each in photos("s-{000..001}.tar.xz")] == [0, 1]
    assert "s-002.tar.xz does not exist" in refusal("s-{000..002}.tar.xz") and counts() == {"x": 2}
    Path("a.jsonl.gz").write_bytes(gzip.compress(b'{"path": "a.png"}'))
    assert "gunzip" in refusal("a.jsonl.gz")
    for n in (0, 2):
        write_parquet(f"hub/train-0000{n}-of-00003.parquet", [0], start=n)
    assert all("train-00001-of-00003" in refusal(source) for source in ("hub", "hub/train-*"))
    assert len(photos("hub/train-0000{0,2}-of-00003.parquet")) == 2


@pytest.mark.parametrize("column", [pa.array([dot(7)], pa.binary_view()), pa.array([dot(7)]).dictionary_encode()])
def test_odd_types_in_parquet_are_read(column):
    if column.type == pa.binary_view():
        pytest.importorskip("pyarrow", "21", "Earlier releases cannot write this type.")
    never = pa.array([2**63 - 1], pa.timestamp("us"))
    more = {"until": never, "meta": pa.StructArray.from_arrays([never], ["until"])}
    pq.write_table(pa.table({"image": column, "label": ["x"], **more}), "a.parquet")
    assert read_picture(photos("a.parquet")[0].origin).rgb.getpixel((0, 0))[0] == 7
    write_parquet("b.parquet", [1.0, 0.0])
    assert [*counts("b.parquet")] == ["ant", "zebra"]


def test_a_row_of_exclude_names_one_file_however_odd():
    names = ["a/\u00e9.jpg", "a/e\u0301.jpg", "a/x\ny,z.jpg", "a/0.jpg"]
    write(*(f"in/{name}" for name in names), out_dot_csv=f'set,id\nall,{names[0]}\nall,"{names[2]}"\n')
    assert {each.name for each in photos("in", exclude="out.csv")} == {names[1], names[3]}


def test_a_patient_of_the_training_split_is_in_no_other():
    rows = ["path,label,split,patient", "0.png,x,train,a", "1.png,x,test,a", "2.png,x,test,b"]
    write("0.png", "1.png", "2.png", list_dot_csv="\n".join(rows), leaky_dot_csv="\n".join(rows[:3]))
    evenstep("build", source="list.csv", group_column="patient", output_directory="out")
    assert [each["image/id"] for each in read_examples(Path("out"), "test")] == [b"2.png"]
    assert "--split_column=none" in user_error(
        "build", source="leaky.csv", group_column="patient", output_directory="other"
    )


@pytest.mark.parametrize("folders", ["cat/cat dog/dog", "cat/2023 cat/2024 dog/2023"])
def test_folders_that_repeat_the_class_or_name_a_year_are_no_groups(folders):
    write(*(f"{folder}/0.jpg" for folder in folders.split()))
    assert {(each.label, each.group) for each in photos()} == {("cat", ""), ("dog", "")}


def test_patients_below_years_are_groups():
    write("ill/2023/p1/0.jpg", "ill/2024/p1/0.jpg", "ill/2024/p2/0.jpg", "well/2024/p3/0.jpg")
    assert [each.group for each in photos()] == ["p1", "p1", "p2", "p3"]


def test_letters_may_be_the_classes_and_a_row_of_dashes_is_no_header():
    write("in/A/a_s1/0.jpg", "in/A/a_s2/0.jpg", "in/B/b_s1/0.jpg")
    assert counts("in") == {"A": 2, "B": 1}
    write("0.jpg", "1.jpg", list_dot_csv="file,cat,dog\n,-,-\n0.jpg,1,NA\n1.jpg,0,1")
    assert "line 2 has no path" in refusal("list.csv")
