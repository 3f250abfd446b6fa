"""Photos and their index, with a stand-in model that takes any bytes for a photo and counts its work."""

import functools
import os
import types
import zlib
from unittest import mock

import numpy as np

from evenstep.flags import from_keywords
from evenstep.retrieval import indexing
from evenstep.retrieval.index_store import Descriptors
from evenstep.retrieval.neighbours import unit
from tests.samples import empty_index


@functools.cache
def vector_of(content):
    return unit(np.random.default_rng(zlib.crc32(content)).standard_normal(8, np.float32)).tolist()


class Collection:
    model = types.SimpleNamespace(white_level=0.0)

    def __init__(self, root, *names):
        self.root, self.photos, self.index = root, root / "photos", empty_index(root / "index")
        self.described = self.updates = self._writes = 0
        for name in names:
            self.write(name, name)
        self.update(source=self.photos)

    def settle_white_level(self, photos):
        pass

    def as_ready(self, photos):
        for number, photo in enumerate(photos):
            self.described += 1
            yield number, np.array(vector_of(photo.origin))

    def write(self, name, text):
        """All files have one time, so that it tells nothing. A new file of a name never has the old one's inode."""
        (path := self.photos / name).parent.mkdir(parents=True, exist_ok=True)
        self._writes += 1
        (new := self.root / f"written {self._writes}").write_text(text)
        os.utime(new, (1, 1))
        os.link(new, self.root / "link")
        os.replace(self.root / "link", path)

    def update(self, **flags):
        """The counts that are not zero."""
        self.described, self.updates = 0, self.updates + 1
        with (
            mock.patch.object(indexing, "describer_for", lambda *_: self),
            mock.patch.object(os, "fsync", lambda _: None),
        ):
            done = indexing.index(from_keywords("index", {"index_path": self.index} | flags))
        return {name: count for name, count in vars(done).items() if count and name != "photos"}

    def stored(self):
        """The label and the descriptor by each name."""
        stored = Descriptors(self.index)
        vectors = stored.vectors_at(stored.rows()).tolist()
        return {
            os.path.relpath(x.path, self.photos): (x.label, vector) for x, vector in zip(stored, vectors, strict=True)
        }
