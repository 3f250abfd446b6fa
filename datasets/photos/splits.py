"""What each split is for, and the words by which folders, files and cells name one."""

import os
import re
from collections.abc import Iterable, Sequence

from ...base.errors import UsageError
from .photo import Photo

TRAIN, VALIDATION, TEST, QUERY, GALLERY = "train", "validation", "test", "query", "gallery"
# Only TRAIN is learnt. For each other purpose, the first of these splits that a source has is taken.
CLASSIFIED = (TEST, VALIDATION, QUERY)
ASKING = (QUERY, TEST, VALIDATION)
SEARCHED = (GALLERY, TRAIN)
_SPLITS = {
    **dict.fromkeys(("train", "training"), TRAIN),
    **dict.fromkeys(("val", "valid", "validation", "validate", "dev"), VALIDATION),
    **dict.fromkeys(("test", "testing"), TEST),
    **{name: name for name in (QUERY, GALLERY)},
}
_HUB_SHARD = re.compile(r"(\w+)-\d{5}-of-\d{5}\b.*")


def split_for(purpose: Sequence[str], photos: Iterable[Photo], source: str, otherwise: str = "") -> str:
    """A source with one split has that for every purpose."""
    present = splits_of(photos)
    if split := next((each for each in purpose if each in present), min(present) if len(present) == 1 else otherwise):
        return split
    raise UsageError(
        f"--source={source} has the splits {', '.join(sorted(present))}, but none called {' or '.join(purpose)}. "
        "Name one split's folder or files, or take all with --split_column=none."
    )


def splits_of(photos: Iterable[Photo]) -> set[str]:
    return {photo.split or TRAIN for photo in photos}


def photos_of(split: str, photos: Iterable[Photo]) -> list[Photo]:
    return [photo for photo in photos if (photo.split or TRAIN) == split]


def split_called(word: str) -> str:
    """The split's name in our records, or nothing if the word is no usual name of a split."""
    return _SPLITS.get(word.strip().casefold(), "")


def split_within(name: str) -> str:
    """The last split that a name such as cats_val_003.tar mentions."""
    return next(filter(None, map(split_called, reversed(re.findall(r"[A-Z]?[a-z]+|[A-Z]+", name)))), "")


def splits_of_files(paths: Sequence[str], root: str) -> dict[str, str]:
    """By each file's name and folders. Beside files that have a split, extra-00000-of-00001 is the split extra."""
    names = {path: os.path.basename(path) for path in paths}
    splits = {path: _split_of_file(path, root) for path in paths}
    if any(splits.values()):
        splits |= {path: hub[1] for path in paths if not splits[path] and (hub := _HUB_SHARD.fullmatch(names[path]))}
    return splits


def _split_of_file(path: str, root: str) -> str:
    """The source's own folder counts only for a numbered shard: test/0.tar is a split, but ~/dev/pets.tar is none."""
    *folders, name = os.path.relpath(path, root).split(os.sep)
    split = held_out_first(split_within(name), *map(split_called, folders))
    is_numbered = re.search(r"\d\.\w", name)
    return split or (split_called(os.path.basename(os.path.abspath(root))) if is_numbered else "")


def held_out_first(*splits: str) -> str:
    """Where an image's row, file and folder disagree, it stays out of training."""
    return next((split for split in splits if split not in ("", TRAIN)), TRAIN if TRAIN in splits else "")
