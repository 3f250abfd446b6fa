"""evenstep deletes or replaces only what it wrote, and does so whole or not at all."""

import contextlib
import itertools
import os
import shutil
import tempfile
import time

import pytest
import tensorflow as tf

from evenstep.base.errors import UserError
from evenstep.base.files import checkpoint_files, locking, storage
from evenstep.datasets.images.contact_sheet import write_picture
from evenstep.datasets.images.reading import read_picture
from evenstep.trainer.logdir import best, checkpoints
from evenstep.workflows.export import exporting, publishing
from tests.harness import evenstep, fault, opened, printed, snapshot
from tests.models.test_backbones import settings_for, state_for
from tests.samples import read_examples, write_photos


@pytest.fixture(scope="module")
def state():
    return state_for(settings_for(task="classify", backbone="mlp", image_size=2))


def write(folder, *names):
    for name in names:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text("mine")
    return {folder / name: b"mine" for name in names}


def test_rotation_stays_within_a_logdir_with_brackets(state, tmp_path):
    checkpoints.Checkpoints(str(tmp_path / "run1"), state).save(1)
    before, saver = snapshot(tmp_path / "run1"), checkpoints.Checkpoints(logdir := str(tmp_path / "run[1]"), state)
    for step in range(1, 13):
        saver.save(step)
    assert snapshot(tmp_path / "run1") == before and checkpoints.saved_steps(logdir) == list(range(3, 13))
    saver.restore(checkpoints.newest_valid_step(logdir))


def test_one_checkpoint_in_three_hours_is_kept_for_good(state, tmp_path, monkeypatch):
    saver = checkpoints.Checkpoints(str(tmp_path), state)
    for step in range(1, 19):
        monkeypatch.setattr(time, "time", lambda step=step: 3600.0 * step)
        saver.save(step)
    assert checkpoints.saved_steps(str(tmp_path)) == [4, 7, *range(9, 19)]


def test_saving_leaves_files_with_similar_names_alone(state, tmp_path):
    names = ("best/ckpt-5000.pt", "best/ckpt-1.index.bak", "thesis.tmp1", "cache.tmpdb/a", "delf_weights_temp_backup/a")
    mine = write(tmp_path, *names, ".writing-notes", "delf_tf2-ckpt/ckpt-1.data-notes")
    storage.discard_temporaries(str(tmp_path))
    keeper = best.Best(str(tmp_path), state, "top1", "data", 0)
    for step in range(1, 13):
        keeper.consider(step, {"validation/top1": step})
        checkpoints.Checkpoints(str(tmp_path), state).save(step)
        keeper.settle()
    assert mine.items() <= snapshot(tmp_path).items()


@pytest.mark.parametrize("name", ["best/ckpt-7.json", "bad_records.jsonl", "delf_weights.data-00000-of-00001"])
def test_a_folder_with_a_strangers_file_of_one_of_our_names_is_refused(mlp, tmp_path, name):
    mine = write(tmp_path, name)
    assert name in fault(logdir=tmp_path, **mlp) and snapshot(tmp_path) == mine


@pytest.mark.parametrize("removed", [["delf_tf2-ckpt"], ["delf_tf2-ckpt", "delf_weights*"], ["delf_tf2-ckpt/*"]])
def test_a_run_whose_checkpoints_were_removed_never_starts_again(released, removed, mlp):
    run = released / "classifier"
    for path in [path for pattern in removed for path in run.glob(pattern)]:
        storage.remove(str(path))
    before = snapshot(run)
    assert all("earlier training" in fault(logdir=run, **flags) for flags in ({}, mlp)) and snapshot(run) == before
    which = "newest" if list(run.glob("delf_weights*")) else "best"
    assert len(printed("predict", logdir=run, checkpoint=which, images=released / "photos/red")) == 8


def test_a_checkpoint_that_cannot_be_read_now_is_not_damaged(state, tmp_path, monkeypatch):
    for step in (1, 2):
        checkpoints.Checkpoints(str(tmp_path), state).save(step)
    reader = tf.compat.v1.train.NewCheckpointReader

    def outage(prefix):
        if prefix.endswith("ckpt-2"):
            raise tf.errors.OpError(None, None, "All 10 retry attempts failed", tf.errors.UNKNOWN)
        return reader(prefix)

    monkeypatch.setattr(tf.compat.v1.train, "NewCheckpointReader", outage)
    assert checkpoints.newest_valid_step(str(tmp_path)) == 2
    os.remove(data := checkpoints.path_of(str(tmp_path), 2) + ".data-00000-of-00001")
    os.symlink("/an/unmounted/disk", data)
    with pytest.raises(UserError, match=r"Cannot read .*ckpt-2 now.*may well be sound"):
        checkpoint_files.find_damage(checkpoints.path_of(str(tmp_path), 2))


@pytest.fixture
def source(tmp_path):
    return write_photos(tmp_path / "photos", {"cat": 2, "dog": 2})


@pytest.mark.parametrize("overwrite", [False, True])
def test_a_build_writes_over_neither_its_source_nor_a_strangers_files(source, overwrite):
    (source / "labels.txt").write_text("cat/0.jpg cat\ndog/0.jpg dog\n")
    before, flags = snapshot(source), {"output_directory": source, "overwrite": overwrite}
    assert "over --source" in fault("build", source=source / "labels.txt", **flags)
    assert "lacks these classes" in fault("build", source=source, **flags) and snapshot(source) == before

    (source / "labels.txt").write_bytes(b"dog\r\ncat\r\n")
    mine = write(source, "train-00000-of-00002.parquet") | {source / "labels.txt": b"dog\r\ncat\r\n"}
    assert "parquet stays" in evenstep("build", source=source, **flags).err
    mine |= write(source, "test-00000-of-00001")
    assert "not written by `build`" in fault("build", source=source, split="test", **flags)
    assert mine.items() <= snapshot(source).items()


def test_a_build_that_is_killed_among_its_renames_is_refused_and_then_completed(source, tmp_path, monkeypatch):
    evenstep("build", source=source, output_directory=tmp_path / "old", num_shards=3)
    (source / "dog").rename(source / "ant")
    rename = storage.rename
    for fatal in range(4):
        out, moves = shutil.copytree(tmp_path / "old", tmp_path / str(fatal)), itertools.count()

        def dying(old, new, fatal=fatal, moves=moves):
            if ".building" in old and ".building" not in new and next(moves) == fatal:
                raise SystemExit
            rename(old, new)

        with monkeypatch.context() as patch, pytest.raises(SystemExit):
            patch.setattr(storage, "rename", dying)
            evenstep("build", "--overwrite", source=source, output_directory=out, num_shards=2)
        with pytest.raises(UserError, match="run that `build` command again"):
            opened(out / "train-*")
        assert "completing the build" in fault("build", source=source, output_directory=out)
        assert (out / "labels.txt").read_text() == "ant\ncat\n" and len(opened(out / "train-*").parts) == 2
        assert {each["image/id"][:3]: each["image/class/label"] for each in read_examples(out, "train")}[b"ant"] == 0


@pytest.mark.parametrize(("test_class", "names"), [("cat", "cat\nhound\n"), ("dog", "cat\ndog\nhound\n")])
def test_a_renamed_class_stays_only_while_other_shards_use_it(source, tmp_path, test_class, names):
    out = tmp_path / "out"
    evenstep("build", source=source, output_directory=out)
    evenstep("build", source=write_photos(tmp_path / "more", {test_class: 1}), output_directory=out, split="test")
    (source / "dog").rename(source / "hound")
    result = evenstep("build", "--overwrite", source=source, output_directory=out)
    assert (out / "labels.txt").read_text() == names and ("was renamed" in result.err) == (test_class == "dog")


def test_a_second_export_to_one_path_is_refused(released):
    with locking.locked(str(released), prefix=".out"):
        assert "out is in use" in fault("export", logdir=released / "classifier", export_path=released / "out")


def test_a_strangers_model_or_labels_are_not_replaced(released):
    tf.saved_model.save(tf.Module(), released / "theirs")
    write(released, "m.tflite.labels.txt")
    before = snapshot(released)
    for name in ("theirs", "m.tflite"):
        assert "stays" in fault("export", "--overwrite", logdir=released / "classifier", export_path=released / name)
    assert snapshot(released) == before


def test_an_export_that_a_kill_put_aside_comes_back(tmp_path):
    write(tmp_path, ".out.evenstep-old/saved_model.pb", ".out.evenstep-new/saved_model.pb")
    publishing._restore_after_kill(str(tmp_path / "out"))
    assert list(snapshot(tmp_path)) == [tmp_path / "out/saved_model.pb"]


@pytest.mark.parametrize("name", ["out", "out.tflite"])
def test_a_full_temporary_folder_is_named(released, monkeypatch, name):
    full = released / "full"
    full.symlink_to("/dev/full")
    monkeypatch.setattr(exporting, "_scratch_path", lambda: contextlib.nullcontext(str(full)))
    message = fault("export", logdir=released / "classifier", export_path=released / name)
    assert tempfile.gettempdir() in message and "TMPDIR" in message and not (released / name).exists()


def test_pictures_pages_and_tables_replace_only_their_own_kind(released):
    photo, mine = released / "photos/red/0.jpg", write(released, "page.html", "per_class.csv")
    for name in ("a.jpg", "a.png") * 2:
        write_picture(str(released / name), read_picture(str(photo)).rgb)
    assert "stays" in fault("check", logdir=released / "delg", output=photo)
    assert "stays" in fault("search", index_path=released / "index", images=photo, report=released / "page.html")
    assert "stays" in fault("eval", logdir=released / "classifier", output=released)
    assert mine.items() <= snapshot(released).items()
