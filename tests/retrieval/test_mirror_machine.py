"""Random histories of a collection, with kills and full disks, against a dictionary of what the index must hold."""

import contextlib
import io
import itertools
import shutil
import tempfile
from pathlib import Path
from unittest import mock

import pytest
from hypothesis import HealthCheck, seed, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, invariant, rule, run_state_machine_as_test

from evenstep.base.errors import UserError
from evenstep.base.files import storage
from evenstep.retrieval import index_store, updating
from tests.harness import slow_cases
from tests.mishaps import fill_disk
from tests.retrieval.collection import Collection, vector_of

CLASSES = ("ant", "bee", "cat")
NAMES = st.sampled_from([f"{name}/{number}" for name in CLASSES for number in range(3)])
ANCHOR = "dog/0"  # It stays, so that the source is never empty.
PICK = st.integers(0, 8)


class Mirror(RuleBasedStateMachine):
    def __init__(self):
        super().__init__()
        self.shop = Collection(Path(tempfile.mkdtemp()), ANCHOR, "ant/0", "ant/1", "bee/0")
        self.files = {name: name for name in (ANCHOR, "ant/0", "ant/1", "bee/0")}  # The content, by name.
        self.indexed, self.removed, self.new = dict(self.files), set(), itertools.count()
        self.read_at = None  # The number of updates when the index was last read.

    def teardown(self):
        shutil.rmtree(self.shop.root)

    def picked(self, number, among):
        """Removed photos are left alone: a test of its own follows them through a move."""
        names = sorted(among.keys() - self.removed - {ANCHOR})
        return names[number % len(names)] if names else None

    def rename(self, old, new):
        (self.shop.photos / new).parent.mkdir(exist_ok=True)
        (self.shop.photos / old).replace(self.shop.photos / new)
        self.files[new] = self.files.pop(old)
        with contextlib.suppress(OSError):  # An empty folder would be taken for a mount point.
            (self.shop.photos / old).parent.rmdir()

    @rule(name=NAMES, copied=st.none() | PICK)
    def add_or_edit(self, name, copied):
        if name not in self.removed:
            original = copied is not None and self.picked(copied, self.files)
            self.files[name] = self.files[original] if original else f"{next(self.new):05}"
            self.shop.write(name, self.files[name])

    @rule(number=PICK, new=NAMES)
    def move(self, number, new):
        if (old := self.picked(number, self.files)) and new not in {old, *self.removed}:
            self.rename(old, new)

    @rule(first=PICK, second=PICK)
    def swap(self, first, second):
        if (one := self.picked(first, self.files)) != (other := self.picked(second, self.files)):
            for old, new in ((one, "dog/x"), (other, one), ("dog/x", other)):
                self.rename(old, new)

    @rule(old=st.sampled_from(CLASSES), new=st.sampled_from(CLASSES))
    def relabel(self, old, new):
        for name in [name for name in self.files if name.startswith(old) and old != new]:
            if not {name, name.replace(old, new)} & self.removed:
                self.rename(name, name.replace(old, new))

    @rule(number=PICK)
    def delete(self, number):
        if name := self.picked(number, self.files):
            self.rename(name, "dog/x")
            (self.shop.photos / "dog/x").unlink()
            del self.files["dog/x"]

    @rule(number=PICK)
    def remove(self, number):
        name = self.picked(number, self.indexed)
        if name and [each for each, text in self.files.items() if text == self.indexed[name]] == [name]:
            assert self.shop.update(remove=self.shop.photos / name)["removed"] == 1
            self.removed.add(name)
            del self.indexed[name]

    @rule(names_source=st.booleans(), prune=st.booleans())
    def update(self, names_source, prune):
        unknown = [text for text in self.wanted().values() if text not in self.indexed.values()]
        self.shop.update(source=self.shop.photos if names_source else None, prune=prune)
        assert len(set(unknown)) <= self.shop.described <= len(unknown)
        self.indexed = self.wanted()

    @rule(writes=st.integers(0, 14), is_kill=st.booleans())
    def update_with_a_mishap(self, writes, is_kill):
        """A kill leaves the folder as it was before some write, and on a full disk all later writes fail."""
        calls, left = itertools.count(), self.shop.root / "left"

        def rename(*paths, original=storage.rename):
            if (number := next(calls)) == writes and is_kill:
                shutil.copytree(self.shop.index, left, ignore=shutil.ignore_patterns(".lock*"))
            return fill_disk() if number >= writes and not is_kill else original(*paths)

        try:
            with mock.patch.object(storage, "rename", rename):
                self.shop.update()
            if not left.exists():
                self.indexed = self.wanted()
                return
            shutil.rmtree(self.shop.index)
            left.rename(self.shop.index)
        except UserError as error:
            assert "No space" in str(error)
        found, wanted = self.shop.stored(), self.wanted()
        assert self.indexed.keys() & wanted.keys() <= found.keys() <= self.indexed.keys() | wanted.keys()
        is_new = {
            name: name in wanted and vector == vector_of(wanted[name].encode()) for name, (_, vector) in found.items()
        }
        self.indexed = {name: (wanted if is_new[name] else self.indexed)[name] for name in found}

    def wanted(self):
        return {name: text for name, text in self.files.items() if name not in self.removed}

    @invariant()
    def holds_what_it_should(self):
        """Only an update changes the index, or what it should hold."""
        if self.read_at != self.shop.updates:
            self.read_at = self.shop.updates
            expected = {name: (name[:3], vector_of(text.encode())) for name, text in self.indexed.items()}
            assert self.shop.stored() == expected


@pytest.mark.parametrize("rounds", slow_cases((5, 500), lambda rounds: rounds > 5))
def test_an_index_mirrors_its_source_through_any_history(rounds, monkeypatch):
    monkeypatch.setattr(updating, "_MOST_ROWS_PER_PART", 2)
    monkeypatch.setattr(index_store, "_MOST_SMALL_PARTS", 3)
    options = {"database": None, "deadline": None, "suppress_health_check": list(HealthCheck)}
    with contextlib.redirect_stderr(io.StringIO()):
        run_state_machine_as_test(
            seed(0)(Mirror), settings=settings(max_examples=rounds, stateful_step_count=25, **options)
        )
