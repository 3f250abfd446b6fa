"""A set of photos by their identities, at eight bytes each: those that a model has learnt."""

import dataclasses

import numpy as np
from numpy.typing import ArrayLike


@dataclasses.dataclass(frozen=True)
class Learnt:
    identities: np.ndarray  # Sorted and distinct.
    # For records that do not say which photos they were made from: their longest side, to which `build` may have
    # shrunk them. A photo is then also converted in that way before it is looked up.
    sides: frozenset[int] = frozenset()

    @classmethod
    def of(cls, identities: ArrayLike, sides: frozenset[int] = frozenset()) -> "Learnt":
        ordered = np.sort(np.asarray(identities, np.uint64), axis=None)
        return cls(ordered[np.diff(ordered, prepend=np.uint64(0)) > 0], sides)  # 0 stands for an unreadable record.

    def __or__(self, other: "Learnt") -> "Learnt":
        return Learnt.of(np.concatenate([self.identities, other.identities]), self.sides | other.sides)

    def has(self, forms: ArrayLike) -> np.ndarray | np.bool_:
        """Whether a photo is among them in any of its forms, whose identities lie along the last axis."""
        wanted = np.asarray(forms, np.uint64)
        return (self.identities.searchsorted(wanted, "right") > self.identities.searchsorted(wanted)).any(axis=-1)


NOTHING = Learnt.of([])
