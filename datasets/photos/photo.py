"""A photo, wherever it comes from, and what makes two photos the same."""

import dataclasses
import hashlib

from PIL import Image

from ..images.origins import Origin

_ROWS_PER_HASH = 256


@dataclasses.dataclass(frozen=True, slots=True)
class Photo:
    name: str  # Its path, or its id within a source or records. Empty for an image in memory.
    class_name: str | None  # None if it is unlabelled. Empty if it has none of the classes, with several labels.
    origin: Origin  # What `read_picture` takes.
    line: int = 0  # Of the table that lists it.
    split: str = ""  # Where the source puts it, such as train, validation or test. Empty if it has no splits.
    group: str = ""  # Images of one group, such as a patient's, are never divided between splits.
    other_classes: tuple[str, ...] = ()  # Where an image may have several labels.
    box: tuple[int, ...] = ()  # Left, top, right and bottom, if only a part of it is searched for.
    identities: tuple[int, ...] = ()  # Once it has been read: its own, and those of the forms that `build` gives it.

    @classmethod
    def of(cls, origin: Origin) -> "Photo":
        return cls(origin if isinstance(origin, str) else "", None, origin)

    @property
    def classes(self) -> tuple[str, ...]:
        return (self.class_name, *self.other_classes) if self.class_name else ()

    @property
    def label(self) -> str:
        return "; ".join(sorted(self.classes))


def identity_of(upright: Image.Image) -> int:
    """64 bits of a hash of the RGB pixels that a viewer shows. Logdirs store it, so it must never change."""
    digest = hashlib.sha256(b"%d" % upright.width)
    for top in range(0, upright.height, _ROWS_PER_HASH):
        digest.update(upright.crop((0, top, upright.width, min(upright.height, top + _ROWS_PER_HASH))).tobytes())
    return int.from_bytes(digest.digest()[:8])
