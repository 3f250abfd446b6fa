"""Progress where there is no terminal."""

from evenstep.base import console


def test_only_a_long_job_writes_lines_of_progress(capsys, monkeypatch):
    for seconds, expected in ((30, []), (0, ["Reading: 1 of 2", "Reading: 2 of 2"])):
        monkeypatch.setattr(console, "SECONDS_PER_LINE", seconds)
        with console.progress_bar("Reading", 2) as bar:
            bar.update()
            bar.update()
        said = capsys.readouterr().err
        assert [line.partition(" after")[0] for line in said.splitlines()] == expected and "\r" not in said
