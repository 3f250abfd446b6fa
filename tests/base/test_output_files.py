"""The files that `check`, `search` and `eval` write never replace a user's own."""

from evenstep.datasets.images.contact_sheet import write_picture
from evenstep.datasets.images.reading import read_picture
from tests.harness import snapshot, user_error
from tests.samples import write_files


def test_pictures_pages_and_tables_replace_only_their_own_kind(released):
    photo, mine = released / "photos/red/0.jpg", write_files(released, "page.html", "per_class.csv")
    for name in ("a.jpg", "a.png") * 2:
        write_picture(str(released / name), read_picture(str(photo)).rgb)
    assert "stays" in user_error("check", logdir=released / "delg", output=photo)
    assert "stays" in user_error("search", index_path=released / "index", images=photo, report=released / "page.html")
    assert "stays" in user_error("eval", logdir=released / "classifier", output=released)
    assert mine.items() <= snapshot(released).items()
