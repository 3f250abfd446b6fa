"""`build` from a CSV, and from Google Landmarks' files."""

import csv
import io
import re
import shutil

import numpy as np
import pytest

from evenstep.base.errors import UserError
from evenstep.datasets.sources.landmarks import read_landmarks
from evenstep.datasets.sources.registry import read_source
from evenstep.scoring.result_files import read_predictions
from evenstep.settings.build import BuildSettings
from tests.harness import evenstep, user_error
from tests.samples import dot, read_examples

ROWS = [("a/1.jpg", "cat"), ("a/two words.png", "café"), ("b/é,;.jpg", 'big; "old", dog'), ("b/bare", "=1+1")]


@pytest.fixture
def folder(tmp_path):
    for number, (path, _) in enumerate(ROWS):
        (tmp_path / path).parent.mkdir(exist_ok=True)
        (tmp_path / path).write_bytes(dot(number))
    return tmp_path


def read(folder, content, **options):
    (folder / "list.csv").write_bytes(content if isinstance(content, bytes) else content.encode())
    source = read_source(BuildSettings(source=str(folder / "list.csv"), **options))
    return [(image.name, image.class_name) for image in source.images]


def as_someone_saved_it(random):
    def pick(*options):
        return options[random.integers(len(options))]

    header = pick(None, ["path", "label"], ["File Name", "CLASS"], ["image", "category"], ["Datei", "Art"])
    rows = [[pick(path, f"./{path}", path.replace("/", "\\")), pick(label, f"{label} ")] for path, label in ROWS]
    rows = [header, *rows] if header else rows
    if header and header[0] != "Datei" and pick(True, False):
        rows = [[*row, note] for row, note in zip(rows, ["notes", "x", "", "two\nlines", "4"], strict=True)]
    order = random.permutation(len(rows[0]))
    rows = [[row[column] for column in order] + pick([], ["", ""]) for row in rows]
    rows = pick([], [["My photos"]], [["Labels, December", "", ""], []]) + rows
    for _ in range(random.integers(3)):
        rows.insert(random.integers(len(rows) + 1), pick([], ["", ""], [" "]))
    style = {"delimiter": pick(",", ";", "\t", "|"), "quoting": pick(csv.QUOTE_MINIMAL, csv.QUOTE_ALL)}
    csv.writer(text := io.StringIO(), **style).writerows(rows)
    lines = text.getvalue().replace("\r\n", pick("\n", "\r\n", "\r"))
    return pick(lines, lines.rstrip("\r\n")).encode(pick("utf-8", "utf-8-sig", "utf-16", "utf-16-le", "cp1252"))


@pytest.mark.parametrize("seed", range(10))
def test_a_table_reads_alike_however_it_was_saved(folder, seed):
    random = np.random.default_rng(seed)
    for _ in range(30):
        content = as_someone_saved_it(random)
        assert read(folder, content) == ROWS, content


def test_scrambled_tables_are_read_or_refused_but_never_crash(folder):
    random, outcomes = np.random.default_rng(0), set()
    for _ in range(400):
        content = np.frombuffer(as_someone_saved_it(random), np.uint8).copy()
        content[random.integers(len(content), size=3)] = random.choice(list(b'\0",;\n\xff#'), 3)
        try:
            outcomes.add(bool(read(folder, content[: random.integers(len(content) * 2)].tobytes())))
        except UserError:
            outcomes.add("refused")
    assert outcomes == {True, "refused"}


@pytest.mark.parametrize(
    ("content", "words"),
    [
        ("path,label,class\na/1.jpg,x,y", "which column holds the label"),
        ("a/1.jpg,x,y", "--label_column"),
        ("left,right,label\na/1.jpg,b/bare,x", "--path_column"),
        ("path,label\na/1.jpg,x\nb/bare,", "line 3 has no label"),
        ("path,label\na/1.jpg,x\nb/bare,NA", "line 3 has no label"),
        ("b/bare\na/1.jpg,x", "line 1 has no label"),
        ("path,label\na/1.jpg,big, old", "line 2 has 3 cells"),
        ('path,label\na/1.jpg,"x\nb/bare,y', "quotation mark"),
        ("path,label\na/1.jpg,x\n./a/1.jpg,y", "line 3 gives a/1.jpg the label 'y', line 2 'x'"),
        ("path,label\n", "no rows"),
        ("path,label\n1.jpg,x", "--image_directory"),
        ("", "no rows"),
        (b"PK\x03\x04\x14\0\0\0\x08\0", "workbook"),
        ('path,label,note\na/1.jpg,x,"tall\nb/bare,y,fine', "line 2, has a quotation mark left open"),
        ('note,path,label\n"tall,a/1.jpg,x\n12",b/bare,y', "line 2, has a quotation mark left open"),
        ('path,label,"note\na/1.jpg,x,y', "line 1, has a quotation mark left open"),
        ("path,label\na/1.jpg,x\nb/bare,#REF!", "line 3 has no label"),
        ("label,path\n#DIV/0!,a/1.jpg", "line 2 has no label"),
        ("path,label\na/1.jpg,ね、".encode("cp932"), "--csv_encoding"),
    ],
)
def test_an_ambiguous_or_faulty_table_names_the_cause(folder, content, words):
    with pytest.raises(UserError, match=words):
        read(folder, content)


def test_every_row_becomes_an_image_or_is_listed_by_line(folder, capsys):
    content = "My photos\npath,label\n# checked\na/1.jpg,1\npath,label\nb/bare,2\na/1.jpg,1\nTotal,3"
    assert read(folder, content) == [("a/1.jpg", "1"), ("b/bare", "2")]
    assert sorted(re.findall(r"line (\d+):", capsys.readouterr().err)) == ["1", "3", "5", "7", "8"]
    read(folder, "a/1.jpg,1\n" * 20 + "b/bare,2\n" * 2)
    assert "and at 12-20, 22\n" in capsys.readouterr().err


def test_a_row_that_names_an_image_is_no_total(folder):
    content = "brand,path,label\nTotal,a/1.jpg,x\nTotal,gone.jpg,y\nTotal,,2"
    assert read(folder, content) == [("a/1.jpg", "x"), ("gone.jpg", "y")]


def test_the_columns_used_and_left_are_named(folder, capsys):
    assert read(folder, "file,breed,tag\na/1.jpg,pug,old") == [("a/1.jpg", "old")]
    assert "column 1 'file', and labels from column 3 'tag'. Not used: 2 'breed'." in capsys.readouterr().err


def test_a_note_may_span_lines_but_not_swallow_a_row_far_down(folder):
    start = 'path,label,note\nb/bare,y,"one, two\nthree, four"\n' + "b/bare,y\n" * 300
    assert read(folder, start) == [("b/bare", "y")]
    with pytest.raises(UserError, match="line 304, has a quotation mark left open"):
        read(folder, start + 'b/bare,y,"tall\na/1.jpg,x,')


def test_flags_settle_what_is_ambiguous(folder):
    assert read(folder, "path,label,class\na/1.jpg,x,y", label_column="Class") == [("a/1.jpg", "y")]
    assert read(folder, "b/bare,x,a/1.jpg,y", path_column="3", label_column="2") == [("a/1.jpg", "x")]
    assert read(folder, "1.jpg кот".encode("cp1251"), image_directory=f"{folder}/a", csv_encoding="cp1251") == [
        ("1.jpg", "кот")
    ]


def test_a_table_builds_the_same_records_as_folders(photos, records, tmp_path):
    source = shutil.copytree(photos, tmp_path / "in") / "list.csv"
    source.write_text("".join(f"{path.parent.name};{path.relative_to(photos)}\n" for path in photos.glob("*/*")))
    evenstep(
        "build",
        source=source,
        output_directory=tmp_path / "out",
        validation_split_size=0.25,
        split_by="random",
        num_shards=3,
    )
    for path in [*records.glob("*-of-*"), records / "labels.txt"]:
        assert (tmp_path / "out" / path.name).read_bytes() == path.read_bytes()


def test_numbers_as_labels_and_missing_files(folder):
    (folder / "list.csv").write_text("a/1.jpg,10.0\nb/bare,2.0\ngone.jpg,2.0\n")
    build = {"source": folder / "list.csv", "output_directory": folder / "out"}
    assert "gone.jpg (line 3): No such file" in user_error("build", **build)
    evenstep("build", "--allow_unreadable", **build)
    assert (folder / "out/labels.txt").read_text() == "2\n10\n"
    (folder / "names.txt").write_text("\n".join("abcdefghijk"))
    evenstep("build", "--allow_unreadable", "--overwrite", labels=folder / "names.txt", **build)
    assert labels_by_id(folder / "out", "train") == {"a/1.jpg": 10, "b/bare": 2}


def labels_by_id(folder, split):
    return {each["image/id"].decode(): each.get("image/class/label") for each in read_examples(folder, split)}


@pytest.fixture
def landmarks(tmp_path):
    labels = {f"{number:x}bc{number:013x}": [30, 4, 100][number % 3] for number in range(12)}
    for number, name in enumerate([*(f"train/{id[0]}/b/c/{id}" for id in labels), "test/f/f/f/fff0000000000000"]):
        (tmp_path / name).parent.mkdir(parents=True)
        (tmp_path / f"{name}.jpg").write_bytes(dot(number))
    rows = [f'{id},"http://example.org/a,b.jpg",{label}' for id, label in {**labels, "f" * 16: 4}.items()]
    (tmp_path / "train.csv").write_text("\n".join(["id,url,landmark_id", *rows]))
    clean = [f"{kept},{' '.join(id for id, label in labels.items() if label == kept)}" for kept in (100, 4)]
    (tmp_path / "train_clean.csv").write_text("\n".join(["landmark_id,images", *clean, f"7,{'e' * 16}"]))
    return labels


def test_landmark_ids_are_the_labels(landmarks, tmp_path):
    flags = {"train_directory": tmp_path / "train", "output_directory": tmp_path / "out"}
    assert "1 more image" in evenstep("build", train_csv_path=tmp_path / "train.csv", **flags).err
    assert labels_by_id(tmp_path / "out", "train") == landmarks and not (tmp_path / "out/relabeling.csv").exists()
    assert "--train_clean_csv_path" in user_error("build", train_csv_path=tmp_path / "train_clean.csv", **flags)
    assert "--train_csv_path" in user_error("build", **flags)


def test_delfs_command_for_the_clean_set(landmarks, tmp_path):
    evenstep(
        *("build", "--generate_train_validation_splits", "--validation_split_size=0.2", "--num_shards=2"),
        **{f"{name}_csv_path": tmp_path / f"{name}.csv" for name in ("train", "train_clean", "test")},
        **{f"{name}_directory": f"{tmp_path}/{name}/*/*/*/" for name in ("train", "test")},
        output_directory=(out := tmp_path / "out"),
    )
    assert (out / "relabeling.csv").read_text() == "new_label,old_label\n0,4\n1,7\n2,100\n"
    expected = {id: {4: 0, 100: 2}[label] for id, label in landmarks.items() if label != 30}
    assert labels_by_id(out, "train") | labels_by_id(out, "validation") == expected
    assert sorted(labels_by_id(out, "validation").values()) == [0, 2]
    assert labels_by_id(out, "test") == {"fff0000000000000": None} and (out / "train-00001-of-00002").exists()


def test_landmark_rows_without_an_image_are_listed_by_line(landmarks, tmp_path, capsys):
    settings = BuildSettings(train_csv_path=str(table := tmp_path / "train.csv"), train_directory=f"{tmp_path}/train")
    first = next(iter(landmarks))
    table.write_text(f"id,url,landmark_id\n{first},u,4\nold,None,None\n{first},u,5\ngone,u,4\n")
    assert [image.class_name for image in read_landmarks(settings).images] == ["4"]
    assert sorted(re.findall(r"line (\d+):", capsys.readouterr().err)) == ["3", "4", "5"]
    table.write_text(f'id,landmark_id,url\n{first},4,"u\nnext,5,u\n')
    with pytest.raises(UserError, match="line 2, has a quotation mark left open"):
        read_landmarks(settings)


def test_a_pattern_of_landmark_folders_may_start_in_one_with_brackets(landmarks, tmp_path):
    folder = (tmp_path / "train").rename(tmp_path / "train [v2]")
    settings = BuildSettings(train_csv_path=f"{tmp_path}/train.csv", train_directory=f"{folder}/*/*/*/")
    assert len(read_landmarks(settings).images) == len(landmarks)


def test_no_prediction_is_dropped_unseen(tmp_path, capsys):
    (path := tmp_path / "answers.csv").write_text("qq1,a b\nq2,c\n")
    assert list(read_predictions(str(path), ["q1", "q2"])) == ["q2"] and "line 1: qq1" in capsys.readouterr().err
    path.write_text('id,images\nq1,"a b\nq2,c\n')
    with pytest.raises(UserError, match="line 2, has a quotation mark left open"):
        read_predictions(str(path), ["q1", "q2"])


def test_labels_that_only_look_like_floats_or_comments_stay(folder, capsys):
    assert read(folder, 'a/1.jpg,1\nb/bare,"1,000"') == [("a/1.jpg", "1"), ("b/bare", "1,000")]
    assert read(folder, "label,path\n# 2 pencil,a/1.jpg") == [("a/1.jpg", "# 2 pencil")]
    assert "If they are comments, delete them (1 row):\n  line 2: # 2 pencil" in capsys.readouterr().err
