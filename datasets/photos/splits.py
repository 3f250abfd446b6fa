"""What each split is for, and the words by which folders, files and cells name one."""

import collections
import os
import re
from collections.abc import Iterable, Sequence

from ...base.errors import UsageError
from .photo import Photo

TRAIN, VALIDATION, TEST, QUERY, GALLERY = "train", "validation", "test", "query", "gallery"
# Only TRAIN is learnt. For each other purpose, the first of these splits that a source has is taken.
CLASSIFIED = (TEST, "eval", VALIDATION, QUERY)
ASKING = (QUERY, TEST, "eval", VALIDATION)
SEARCHED = (GALLERY, TRAIN)
_SPLITS = {
    **dict.fromkeys(("train", "training"), TRAIN),
    **dict.fromkeys(("val", "valid", "validation", "validate", "dev"), VALIDATION),
    **dict.fromkeys(("test", "testing"), TEST),
    **dict.fromkeys(("eval", "evaluation"), "eval"),  # For some that is the test set, and for others validation.
    **{name: name for name in (QUERY, GALLERY)},
}
# A suffix, and what tells the parts of one split apart: words such as part, single letters and hashes.
_NUMBERING = re.compile(r"\.\w+(\.[gx]z)?$|(?<=[-_. ])((part|shard|chunk|of|[a-z])\d*|[a-f]*\d[\da-f]*)(?=[-_. ])")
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
    return _SPLITS.get(word.strip().casefold().removeprefix("partial-"), "")  # As the Hub converts large sets.


def split_within(name: str) -> str:
    """The last split that a name such as cats_val_003.tar mentions."""
    return next(filter(None, map(split_called, reversed(re.findall(r"[A-Z]?[a-z]+|[A-Z]+", name)))), "")


def splits_of_files(paths: Sequence[str], root: str) -> dict[str, str]:
    """By each file's name and folders. What is not plainly one of our splits keeps its own name.

    So do extra-00000-of-00001 beside files that have a split, test_corrupted beside test, and id_val beside ood_val.
    """
    found = {path: _split_of_file(path, root) for path in paths}
    names = collections.defaultdict(set)
    for split, name in found.values():
        names[split].add(name)

    def settled(path: str, split: str, name: str) -> str:
        is_of_hub = bool(_HUB_SHARD.fullmatch(os.path.basename(path)))
        if not split:
            return name if is_of_hub and len(names) > 1 else ""
        is_part = split == TRAIN and not is_of_hub and not any(map(split_called, names[split]))  # train_a, train_b.
        return split if split_called(name) or len(names[split]) == 1 or is_part else name

    return {path: settled(path, *found[path]) for path in paths}


def _split_of_file(path: str, root: str) -> tuple[str, str]:
    """The split that it mentions, and the name that does so.

    The source's own folder counts only for a numbered shard: test/0.tar is a split, but ~/dev/pets.tar is none.
    """
    *folders, file = os.path.relpath(path, root).split(os.sep)
    hub = _HUB_SHARD.fullmatch(file)
    stem = hub[1] if hub else "_".join(re.findall(r"[^\W\d_]+", _NUMBERING.sub("", file)))
    names = {split_within(name): name for name in (stem, *folders) if split_within(name)}
    if split := held_out_first(*names):
        return split, names[split] if split_called(names[split]) else re.sub(r"\W", "_", names[split])
    return (split_called(os.path.basename(os.path.abspath(root))) if re.search(r"\d\.\w", file) else ""), stem


def held_out_first(*splits: str) -> str:
    """Where an image's row, file and folder disagree, it stays out of training."""
    return next((split for split in splits if split not in ("", TRAIN)), TRAIN if TRAIN in splits else "")
