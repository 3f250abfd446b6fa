"""`build` replaces only what it wrote, and does so whole or not at all."""

import itertools
import shutil

import pytest

from evenstep.base.errors import UserError
from evenstep.base.files import storage
from tests.harness import evenstep, opened, snapshot, user_error
from tests.samples import read_examples, write_files, write_photos


@pytest.fixture
def source(tmp_path):
    return write_photos(tmp_path / "photos", {"cat": 2, "dog": 2})


@pytest.mark.parametrize("overwrite", [False, True])
def test_a_build_writes_over_neither_its_source_nor_a_strangers_files(source, overwrite):
    (source / "labels.txt").write_text("cat/0.jpg cat\ndog/0.jpg dog\n")
    before, flags = snapshot(source), {"output_directory": source, "overwrite": overwrite}
    assert "over --source" in user_error("build", source=source / "labels.txt", **flags)
    assert "lacks these classes" in user_error("build", source=source, **flags) and snapshot(source) == before

    (source / "labels.txt").write_bytes(b"dog\r\ncat\r\n")
    mine = write_files(source, "train-00000-of-00002.parquet") | {source / "labels.txt": b"dog\r\ncat\r\n"}
    assert "parquet stays" in evenstep("build", source=source, **flags).err
    mine |= write_files(source, "test-00000-of-00001")
    assert "not written by `build`" in user_error("build", source=source, split="test", **flags)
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
        assert "completing the build" in user_error("build", source=source, output_directory=out)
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


def test_a_labels_file_of_the_users_outlives_every_build(photos, tmp_path):
    (tmp_path / "labels.txt").write_text(own := "red\nunseen\nblue\ngreen\n")
    for _ in range(2):
        evenstep("build", "--overwrite", source=photos, output_directory=tmp_path, num_shards=1)
        assert (tmp_path / "labels.txt").read_text() == own


def test_class_names_that_the_user_has_edited_are_kept_beside_the_new_ones(source, tmp_path):
    out, edits = tmp_path / "out", ["Katze\nHund\n", "chat\nchien\n"]
    for text in (None, None, *edits, None):
        if text:
            (out / "labels.txt").write_text(text)
        result = evenstep("build", "--overwrite", source=source, output_directory=out, num_shards=1)
        assert (out / "labels.txt").read_text() == "cat\ndog\n" and ("was edited" in result.err) == bool(text)
    assert [path.read_text() for path in sorted(out.glob("labels.edited*"))] == edits
