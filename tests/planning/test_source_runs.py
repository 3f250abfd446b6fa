"""--source in `train`, `eval` and `check`."""

import csv
import shutil
from types import SimpleNamespace

import pytest

from evenstep.base.errors import UserError
from evenstep.datasets.photos.learnt import NOTHING
from evenstep.flags import parse
from evenstep.planning.source_records import is_unlabelled, provide_records
from evenstep.settings.train import TrainFlags
from tests.harness import config, dry_run, evenstep, metrics, printed, snapshot, user_error
from tests.samples import dot, read_examples, write_photos


@pytest.fixture
def from_photos(mlp, photos):
    return mlp | {"train_file_pattern": None, "source": photos, "split_by": "random"}


@pytest.mark.slow
def test_a_run_builds_validates_each_epoch_and_resumes_without_its_source(from_photos, photos, tmp_path):
    source, run = shutil.copytree(photos, tmp_path / "photos"), tmp_path / "run [1]"
    flags = from_photos | {"source": source, "max_iters": 14}
    assert "44 training examples, 10 for validation" in dry_run(logdir=run, stop_at=7, **flags).err
    assert "cannot go on with" in user_error(logdir=run, **flags | {"source": photos})
    assert "--validation_split_size" in user_error(logdir=run, validation_split_size=0.5)
    records = [path.read_bytes() for path in sorted(run.glob("source_records/*-of-*"))]
    shutil.rmtree(run / "source_records")
    (source / "red/0.jpg").rename(tmp_path / "aside")
    assert "no longer gives the same" in user_error(logdir=run)
    (tmp_path / "aside").rename(source / "red/0.jpg")
    dry_run(logdir=run, stop_at=8)
    assert [path.read_bytes() for path in sorted(run.glob("source_records/*-of-*"))] == records
    shutil.rmtree(source)
    dry_run(logdir=(moved := run.rename(tmp_path / "moved")))
    assert [row["step"] for row in metrics(moved) if "validation/top1" in row] == [6, 12, 14]
    assert printed("eval", logdir=moved)[0]["examples"] == 10
    assert "Training: 44 records" in evenstep("check", logdir=moved).out

    shutil.rmtree(shutil.copytree(photos, source) / "blue")
    scores = printed("eval", logdir=moved, source=source)[0]
    rows = list(csv.DictReader(next(moved.glob("eval/photos-*/predictions.csv")).open()))
    assert scores["examples"] == len(rows) == 7 and all(row["id"].startswith(row["label"] + "/") for row in rows)


def test_a_failed_start_leaves_nothing_for_the_next(from_photos, photos, tmp_path):
    other, run = shutil.copytree(photos, tmp_path / "other"), tmp_path / "run"
    (other / "red").rename(other / "amber")
    assert "out of range" in user_error(logdir=run, num_classes=2, **from_photos | {"source": other})
    assert "54 training examples, no validation" in dry_run(logdir=run, validation_split="none", **from_photos).err
    assert config(run)["class_names"] == ["blue", "green", "red"] and not list(run.glob("source_records/validation*"))
    assert "already finished" in dry_run(logdir=run, **from_photos).err


def test_a_source_displaces_a_recipes_data(photos):
    flags = parse("train", ["--recipe=demo", f"--source={photos}"]).flags
    assert not flags.dataset and not flags.validation_split and not flags.train_file_pattern
    assert "not both" in user_error(logdir="unused", source=photos, dataset="builtin:digits")
    assert "not both" in user_error("eval", logdir="unused", source=photos, validation_file_pattern="x")


def test_a_lone_test_split_is_checked_but_not_trained_on(tmp_path):
    source = write_photos(tmp_path / "set/test", {"ant": 2}).parent
    assert "2 records" in evenstep("check", source=source, image_size=32).out
    with pytest.raises(UserError, match="no training split"):
        provide_records(TrainFlags(logdir=str(tmp_path), source=str(source)), None, NOTHING, False)


def test_check_reads_a_source_as_it_is(photos):
    out = evenstep("check", source=photos, image_size=32).out
    assert "Training: 54 records" in out and "Validation" not in out


def test_messages_name_the_source_and_not_its_temporary_records(tmp_path):
    source = write_photos(tmp_path / "set/train", {"ant": 2}).parent
    shutil.copytree(source / "train", source / "test")
    out = evenstep("check", source=source, image_size=32, status=1).out
    assert f"classes of {source}\n" in out and f"'test/ant/0.jpg' in {source} = 'train/ant/0.jpg' in {source}" in out
    assert "-of-0" not in out and "labels.txt" not in out


@pytest.mark.parametrize("command", ["train", "audit", "eval"])
def test_a_bad_table_is_refused_before_tensorflow_loads(command, tmp_path, monkeypatch):
    monkeypatch.setattr("main.load_tensorflow", pytest.fail)
    (tmp_path / "table.csv").write_text("path,label\n")
    assert "table.csv" in user_error(command, source=tmp_path / "table.csv", logdir=tmp_path / "run")


@pytest.mark.slow
def test_a_sources_own_splits_are_kept_and_eval_takes_its_test_split(from_photos, tmp_path):
    for split, count in (("train", 4), ("val", 2), ("test", 3)):
        write_photos(tmp_path / "set" / split, {"ant": count, "bee": count}, seed=int(split == "val"))
    result = dry_run(logdir=tmp_path / "run", **from_photos | {"source": tmp_path / "set", "split_by": None})
    assert "8 training examples, 4 for validation" in result.err and "source_records/test-*" in result.out
    assert printed("eval", logdir=tmp_path / "run", source=tmp_path / "set")[0]["examples"] == 1
    for data in ({"source": tmp_path / "set"}, {"logdir": tmp_path / "run"}):
        assert "Leak: training also has 5 of the 6 images of validation/test" in evenstep("check", status=1, **data).out
    assert "began with" in user_error("check", logdir=tmp_path / "run", source=tmp_path / "set/train")


def ids_in(folder, split):
    return {each["image/id"].decode() for each in read_examples(folder, split)}


def test_findings_apply_to_the_set_that_a_source_becomes(tmp_path):
    source, findings = str(write_photos(tmp_path / "photos", {"ant": 4})), tmp_path / "findings.csv"
    findings.write_text("set,id\ntrain,ant/0.jpg\nvalidation,ant/1.jpg\ntest,ant/2.jpg\n")
    provide_records(
        TrainFlags(logdir=str(tmp_path), source=source, exclude=str(findings), split_by="random"), None, NOTHING, False
    )
    records = tmp_path / "source_records"
    assert ids_in(records, "train") | ids_in(records, "validation") == {"ant/2.jpg", "ant/3.jpg"}


def test_a_run_that_validates_elsewhere_holds_nothing_out(tmp_path):
    source = str(write_photos(tmp_path / "photos", {"ant": 4}))
    flags = TrainFlags(logdir=str(tmp_path), source=source, validation_split="none", validation_split_size=0.5)
    provide_records(flags, None, NOTHING, False)
    assert len(ids_in(tmp_path / "source_records", "train")) == 4


def test_a_group_column_alone_makes_the_split(tmp_path, capsys):
    paths = sorted(write_photos(tmp_path / "photos", {"ant": 5, "bee": 5}).glob("*/*"))
    rows = [f"{path},{path.parent.name},shop {number % 5}\n" for number, path in enumerate(paths)]
    (table := tmp_path / "table.csv").write_text("".join(["path,product,shop\n", *rows]))
    flags = TrainFlags(logdir=str(tmp_path / "run"), source=str(table), label_column="product", group_column="shop")
    provide_records(flags, None, NOTHING, False)
    held_out = read_examples(tmp_path / "run/source_records", "validation")
    assert len(held_out) == 2 and len({each["image/group"] for each in held_out}) == 1
    assert "look-alikes" not in capsys.readouterr().err


@pytest.mark.slow
def test_eval_needs_no_columns_for_the_runs_own_table(from_photos, photos, tmp_path):
    rows = [f"{path},{path.parent.name},shelf {path.stem}\n" for path in sorted(photos.glob("*/*.jpg"))]
    (table := tmp_path / "table.csv").write_text("".join(["path,product,shelf\n", *rows]))
    dry_run(logdir=tmp_path / "run", label_column="product", **from_photos | {"source": table})
    assert printed("eval", logdir=tmp_path / "run", source=table)[0]["examples"] == 10
    assert "--label_column" in user_error(
        "eval", logdir=tmp_path / "run", source=shutil.copy(table, tmp_path / "b.csv")
    )


def test_a_pattern_that_still_matches_has_not_moved(photos, tmp_path):
    earlier = SimpleNamespace(settings=TrainFlags(source=f"{photos}/red/*"))
    with pytest.raises(UserError, match="cannot go on with"):
        provide_records(TrainFlags(logdir=str(tmp_path), source=f"{photos}/blue/*"), earlier, NOTHING, False)


def test_flags_that_would_be_ignored_are_refused():
    assert "--exclude applies to a --source" in user_error("eval", logdir="unused", exclude="x")
    assert "--exclude applies to a --source" in user_error("audit", train_file_pattern="a", exclude="x")
    assert "--extra_validation" in user_error("audit", source="photos", extra_validation="test=data/test-*")


def test_a_folder_of_shards_or_with_a_table_is_labelled(tmp_path):
    folder = write_photos(tmp_path, {"ant": 1}) / "ant"
    flags = TrainFlags(source=str(folder), teacher="any")
    assert is_unlabelled(flags)
    (folder / "metadata.csv").write_text("file_name,label\n0.jpg,ant\n")
    assert not is_unlabelled(flags)
    (folder / "metadata.csv").rename(folder / "train.parquet")
    (folder / "0.jpg").unlink()
    assert not is_unlabelled(flags)


def test_deleted_validation_records_are_built_again_only_as_they_were(from_photos, photos, tmp_path):
    source, run = shutil.copytree(photos, tmp_path / "photos"), tmp_path / "run"
    dry_run(logdir=run, stop_at=1, **from_photos | {"source": source})
    before = {path: path.read_bytes() for path in run.glob("source_records/*-of-*")}
    held_out = source / read_examples(run / "source_records", "validation")[0]["image/id"].decode()
    (run / "source_records/validation-00000-of-00001").unlink()
    content = held_out.read_bytes()
    held_out.write_bytes(dot())
    assert "no longer gives the same" in user_error(logdir=run) and any(run.glob("source_records/train-*"))
    held_out.write_bytes(content)
    dry_run(logdir=run, stop_at=2)
    assert {path: path.read_bytes() for path in before} == before


def test_records_that_a_user_has_built_in_the_logdir_stay(from_photos, photos, tmp_path):
    evenstep("build", source=photos, output_directory=tmp_path / "source_records", split="test")
    before = snapshot(tmp_path)
    assert "no run has built" in user_error(logdir=tmp_path, **from_photos) and snapshot(tmp_path) == before
