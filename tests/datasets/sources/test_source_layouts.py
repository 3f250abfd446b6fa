"""Split folders, and tables with splits, groups, ids, one-hot columns or several labels."""

import json
import subprocess
import sys
from pathlib import Path

import pytest
import tensorflow as tf

from evenstep.base.errors import UserError
from evenstep.datasets.sources.registry import read_source
from evenstep.settings.build import BuildSettings
from tests.harness import ROOT, evenstep
from tests.samples import dot, read_examples


@pytest.fixture(autouse=True)
def in_a_new_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def write(*images, **texts):
    """In the name of a text, `__` stands for `/` and `_dot_` for `.`."""
    files = {name: dot(number) for number, name in enumerate(images)}
    files |= {name.replace("__", "/").replace("_dot_", "."): text.encode() for name, text in texts.items()}
    for name, content in files.items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_bytes(content)


def read(source=".", **flags):
    images = read_source(BuildSettings(source=source, **flags)).images
    return {image.name: " ".join((image.split, "+".join(image.classes))).strip() for image in images}


def table(content, name="list.csv", **flags):
    write("a.jpg", "b.jpg", "c.jpg")
    Path(name).write_text(content)
    return list(read(name, **flags).values())


def test_split_folders_are_built_as_they_are():
    write("in/Train/cat/0.jpg", "in/Train/dog/0.jpg", "in/valid/dog/0.jpg", "in/test/cat/0.jpg", "in/extra/0.jpg")
    notices = evenstep("build", source="in", output_directory="out", validation_split_size=0.5).err
    built = {
        split: {each["image/id"]: each["image/class/label"] for each in read_examples(Path("out"), split)}
        for split in ("train", "validation", "test")
    }
    assert built == {
        "train": {b"Train/cat/0.jpg": 0, b"Train/dog/0.jpg": 1},
        "validation": {b"valid/dog/0.jpg": 1},
        "test": {b"test/cat/0.jpg": 0},
    }
    assert "in/extra" in notices


def test_split_folders_may_hold_tables_and_an_unlabelled_one_is_left_out(capsys):
    write(
        *("train/0.jpg", "train/1.jpg", "val/images/0.jpg", "test/0.jpg"),
        train___classes_dot_csv="filename, dog, cat\n0.jpg, 1, 0\n1.jpg, 0, 1\n",
        train__README_dot_txt="See 0.jpg and 1.jpg",
        val__metadata_dot_jsonl='{"file_name": "0.jpg", "label": "cat"}',
    )
    assert read() == {"train/0.jpg": "train dog", "train/1.jpg": "train cat", "val/images/0.jpg": "validation cat"}
    assert "left out the split test" in capsys.readouterr().err
    assert set(read(split_column="none").values()) == {"cat", "dog"}


def test_a_class_may_be_called_train(capsys):
    write("train/0.jpg", "bus/0.jpg")
    assert read() == {"bus/0.jpg": "bus", "train/0.jpg": "train"} and not capsys.readouterr().err
    assert table("path,kind\na.jpg,train") == table("path,label,size\na.jpg,train,3") == ["train"]


@pytest.mark.parametrize(
    ("images", "flags"),
    [
        (["train/0.jpg", "test/1.jpg"], "--source=train.csv --image_directory=train$"),
        (["train_images/0.jpg", "test_images/1.jpg"], "--source=train.csv --image_directory=train_images$"),
        (["photos/0.jpg"], "--source=train.csv --image_directory=photos$"),
        (["0.jpg"], "--source=sample.csv\n  --source=train.csv$"),
    ],
)
def test_a_folder_whose_labels_lie_in_a_table_gives_the_command(images, flags):
    write(*images, train_dot_csv="id,label\n0,cat", sample_dot_csv="id,label\n1,cat")
    with pytest.raises(UserError, match=flags):
        read()


def test_class_folders_win_over_a_table_unless_a_flag_asks_for_it(capsys):
    write("p1/0.jpg", "p2/0.jpg", list_dot_csv="path,label\np1/0.jpg,ill\np2/0.jpg,well")
    assert list(read().values()) == ["p1", "p2"] and "labels from list.csv" in capsys.readouterr().err
    assert list(read(label_column="label").values()) == ["ill", "well"]
    Path("list.csv").unlink()
    with pytest.raises(UserError, match="--group_column is for a table"):
        read(group_column="patient")


@pytest.mark.parametrize(
    ("content", "flags", "expected"),
    [
        ("path,label,Data set\na.jpg,x,Train\nb.jpg,x,val\nc.jpg,y,test", {}, ["train x", "validation x", "test y"]),
        ("2\nimage item status\na.jpg    i1 query\nb.jpg    i1 gallery", {}, ["query i1", "gallery i1"]),
        ("train,a.jpg,x\ntest,b.jpg,y", {}, ["train x", "test y"]),
        ("path,label,split\na.jpg,x,train\nb.jpg,,test", {}, ["train x"]),
        ("path,label,split\na.jpg,x,train\nb.jpg,y,test", {"split_column": "none"}, ["x", "y"]),
        ("path,label,is_valid\na.jpg,x,False\nb.jpg,y,True", {"split_column": "3"}, ["train x", "validation y"]),
        ("path,label,s\na.jpg,x,train-b\nb.jpg,y,../2", {"split_column": "s"}, ["train_b x", "___2 y"]),
        ("path,a b,c\na.jpg,1,0\nb.jpg,0.0,1.0\nc.jpg,TRUE,TRUE", {}, ["a b", "c", "a b+c"]),
        ("path,age,x,y\na.jpg,31,0,1\nb.jpg,40,0,0", {"label_column": "x, y"}, ["y", ""]),
        ("path,tags\na.jpg,x  y\nb.jpg,\nc.jpg,y y", {"label_separator": "space"}, ["x+y", "", "y"]),
        ("path,tags\na.jpg,\"['x y', 'z']\"\nb.jpg,[]", {"label_separator": ","}, ["x y+z", ""]),
        ("path,tag\na.jpg,x\nb.jpg,y\na.jpg,z", {"label_separator": ";"}, ["x+z", "y"]),
        ("id,label\na,b\nc,a", {}, ["b", "a"]),
        ("id,path,label\nb,a.jpg,x", {}, ["x"]),
    ],
)
def test_what_a_tables_columns_mean(content, flags, expected):
    assert table(content, **flags) == expected


@pytest.mark.parametrize(
    ("content", "words"),
    [
        ("path,label,split\na.jpg,x,0\nb.jpg,y,1", "--split_column=split if it does"),
        ("path,label,is_valid\na.jpg,x,False", "--split_column=is_valid if it does"),
        ("path,label,split\na.jpg,x,train\nb.jpg,y,tset", "line 3 has the unknown split 'tset'"),
        ("path,label,split\na.jpg,x,train\nb.jpg,y,", "line 3 has no split"),
        ("path,label,split\na.jpg,x,train\na.jpg,x,test", "line 3 puts a.jpg in the split 'test', line 2 in 'train'"),
        ("path,label,split\na.jpg,x,train\nb.jpg,x,test\nc.jpg,,test", "line 4 has no label"),
        ("path,x,y\n" + "a.jpg,1,0\n" * 200 + "b.jpg,2,1", "line 202 has '2' for the class 'x'"),
        ("path,age,x,y\na.jpg,31,1,0", "--label_column=x,y"),
    ],
)
def test_a_doubtful_split_or_mark_is_refused(content, words):
    with pytest.raises(UserError, match=words):
        table(content)


def test_ids_find_their_files_unless_two_fit():
    write("train/007.JPG", "train/a.b.png", "train/a.b.json", list_dot_csv="id,label\n007,1\na.b,2")
    assert read("list.csv", image_directory="train") == {"007.JPG": "1", "a.b.png": "2"}
    with pytest.raises(UserError, match=r"found with:\n  --image_directory=train$"):
        read("list.csv")
    write("train/007.png")
    with pytest.raises(UserError, match=r"line 2 may mean 007.JPG or 007.png"):
        read("list.csv", image_directory="train")


def test_a_numbered_list_of_paths_points_to_the_class_folders():
    names = [f"{'ab'[number % 2]}/{number}.jpg" for number in range(6)]
    write(*(f"pics/{name}" for name in names), list_dot_txt="\n".join(f"{n} {name}" for n, name in enumerate(names)))
    with pytest.raises(UserError, match="--source=pics "):
        read("list.txt", image_directory="pics")
    assert len(read("list.txt", image_directory="pics", label_column="1")) == 6


def test_several_labels_get_a_notice_and_with_the_flag_reach_the_records(capsys):
    table("path,label\na.jpg,oat milk\nb.jpg,milk\nc.jpg,rye bread")
    assert "--label_separator" not in capsys.readouterr().err
    table("path,label\na.jpg,spot\nb.jpg,rot\nc.jpg,spot rot")
    assert "--label_separator=space to get 2" in capsys.readouterr().err
    evenstep("build", source="list.csv", output_directory="out", label_separator="space")
    records = tf.data.TFRecordDataset("out/train-00000-of-00001").as_numpy_iterator()
    features = [tf.train.Example.FromString(record).features.feature for record in records]
    assert sorted(each["image/class/labels"].int64_list.value[:] for each in features) == [[0], [0, 1], [1]]


def test_groups_come_from_a_column_or_from_the_names_of_augmented_copies():
    def groups(source, **flags):
        return [image.group for image in read_source(BuildSettings(source=source, **flags)).images]

    write("a.jpg", "b.jpg", list_dot_csv="path,breed,Patient ID\na.jpg,x,p1\nb.jpg,y,NA")
    assert groups("list.csv", group_column="patient_id") == ["p1", ""]
    write("in/x/1_jpg.rf.aa.jpg", "in/x/1_jpg.rf.bb.jpg", "in/x/2_jpg.rf.cc.jpg", "in/y/1_jpg.rf.dd.jpg")
    assert groups("in") == ["x/1_jpg", "x/1_jpg", "", ""]


def test_a_pattern_of_tables_gives_splits_by_name_and_no_image_twice():
    write("a.jpg", "b.jpg", pets_train_dot_csv="a.jpg,x", pets_test_dot_csv="b.jpg,x")
    assert read("*.csv") == {"a.jpg": "train x", "b.jpg": "test x"}
    assert read("pets_test.csv") == {"b.jpg": "x"}
    write(pets_val_dot_csv="a.jpg,x")
    with pytest.raises(UserError, match="which another file has put in train"):
        read("*.csv")


@pytest.mark.parametrize(
    ("labels", "expected"),
    [
        (["x", 2, 3.0], ["x", "2", "3"]),
        ([["x", "y"], [], ["y"]], ["x+y", "", "y"]),
        ([[0, 1], [1, 0], [0, 1]], ["1", "0", "1"]),
    ],
    ids=["single", "lists", "one-hot vectors"],
)
def test_json_lines_and_json_lists(labels, expected):
    rows = [{"note": {"by": 1}, "file_name": f"{n}.jpg", "label": each} for n, each in zip("abc", labels, strict=True)]
    assert table("\ufeff" + "\r\n\r\n".join(map(json.dumps, rows)), "unsuffixed") == expected
    assert table(json.dumps(rows, indent=1), "list.json") == expected


@pytest.mark.parametrize(
    ("second", "words"),
    [
        ('{"file": "b.jpg", "label": null}', "line 2 has no label"),
        ('{"file": "b.jpg", "label": "\\ud800"}', "line 2 has a character in its label"),
        ('{"label": 1}', "line 2 has no path"),
        ('{"file": "b.jpg", ', "line 2, is not valid JSON"),
        ("[1]", "line 2, is no JSON object"),
    ],
)
def test_a_faulty_json_line_is_named(second, words):
    with pytest.raises(UserError, match=words):
        table(f'{{"file": "a.jpg", "label": 1}}\n{second}', "list.jsonl")


def test_a_bad_table_is_reported_without_tensorflow(tmp_path):
    write("a.jpg", list_dot_csv="path,label\nb.jpg,\na.jpg,x")
    build = ["build", f"--source={tmp_path}/list.csv", f"--output_directory={tmp_path}/out"]
    script = f"import main, sys; main.main({build}); sys.exit('tensorflow' in sys.modules)"
    result = subprocess.run([sys.executable, "-c", script], cwd=ROOT, capture_output=True)
    assert result.returncode == 0 and b"line 2 has no label" in result.stderr
