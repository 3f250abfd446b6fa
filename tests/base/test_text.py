"""Bytes become the same text for tables, labels.txt, recipes and result files."""

import tracemalloc

import pytest

from evenstep.base.errors import UserError
from evenstep.base.files.tables import Table
from evenstep.base.files.text import decode_lines
from evenstep.scoring.result_files import read_predictions
from evenstep.settings.flag_files import read_flag_file

# Short or odd, so that scores of how much a reading looks like prose pick the wrong one.
TEXTS = ["café\ntea\nmilk", "1.jpg,é\n2.jpg,è", "★\n♥\n©®\n±§", "Äö\nÜß\nÉÈ", "ÀB\nÉ", "1.jpg,кот", "猫", "a", "🐱\n🐶"]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-32", "cp1252", "utf-16-le", "utf-16-be"])
def test_short_and_odd_files_are_read_exactly(encoding, capsys):
    for text in TEXTS:
        lines = [f"photo.jpg,{line}" if encoding.endswith("e") else line for line in text.split("\n")]
        for some in (lines, lines * 999):
            for end in ("", "\n", "\r\n"):
                content = ("\n".join(some) + end).encode(encoding, "replace")
                assert decode_lines(content, "f") == content.decode(encoding).splitlines()
    assert bool(capsys.readouterr().err) == (encoding == "cp1252")


def test_windows_1252_is_announced_with_a_line_however_far_down(capsys):
    assert decode_lines(b"tea\r" * 9000 + b"caf\xe9\r", "f")[-1] == "café"
    assert "line 9001 should not read 'café', save it as UTF-8." in capsys.readouterr().err


@pytest.mark.parametrize(
    "content",
    [b"cat\0\ndog\n\n", b"cat\n" * 2000 + bytes(8), "ね、\n猫\n".encode("cp932"), "cat\n".encode("utf-16")[:-1]],
)
def test_what_is_no_text_is_not_taken_for_utf16(content):
    with pytest.raises(UserError, match="not a text file"):
        decode_lines(content, "f")


def test_invisible_marks_of_joined_files_are_no_part_of_a_name():
    assert decode_lines("\ufeffcat\n\ufeffdog\u200b\n\x1a".encode(), "f") == ["cat", "dog"]


def test_a_large_table_is_not_held_in_memory(tmp_path):
    (path := tmp_path / "train.csv").write_bytes(b"0123,http://a/b.jpg,7\n" * 500_000 + "4,é,7\n".encode())
    tracemalloc.start()
    first = next(Table(str(path)).rows(","))
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert first.cells[0] == "0123" and peak < path.stat().st_size / 4


def test_score_advises_no_flag_of_build(tmp_path, capsys):
    (path := tmp_path / "answers.csv").write_bytes("id,images\nq,é\n".encode("cp1252"))
    assert read_predictions(str(path), ["q"])["q"].words == ["é"]
    path.write_bytes("id,images\nq,ね、\n".encode("cp932"))
    with pytest.raises(UserError, match="save it as UTF-8") as refusal:
        read_predictions(str(path), ["q"])
    assert "--csv_encoding" not in str(refusal.value) + capsys.readouterr().err


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "utf-16-be", "cp1252"])
def test_the_lines_of_search_are_read_however_a_shell_saved_them(tmp_path, encoding):
    (path := tmp_path / "found").write_bytes('\n{"query": "é.jpg", "results": [{"path": "a.jpg"}]}\n'.encode(encoding))
    assert read_predictions(str(path), ["é"])["é"].words == ["a"]


def test_a_recipe_keeps_a_quoted_path_whole_and_a_comment_out_of_it(tmp_path):
    def read(text):
        (tmp_path / "mine.flags").write_bytes(text.encode("cp1252"))
        return dict(flag[2:].split("=") for _, flag in read_flag_file(str(tmp_path / "mine.flags")))

    assert read("--logdir='café #2 [a, b]'") == {"logdir": "café #2 [a, b]"}
    for line in ("--logdir=runs\t# mine", "--logdir='a' --seed='1'"):
        with pytest.raises(UserError, match="line of its own"):
            read(line)
