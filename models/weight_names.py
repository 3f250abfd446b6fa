"""Names each variable of a model by its path of attributes, such as backbone/l2a/conv2a/kernel.

These are also its keys in a checkpoint. TensorFlow's own variable names are neither unique nor stable.
"""

import collections
from collections.abc import Iterator
from typing import Any

import numpy as np
import tensorflow as tf

BACKBONE = "backbone/"
COSINE_HEAD = "cosine_weights"
_CLASS_HEADS = ("head", "desc_classification", "attn_classification", COSINE_HEAD)
_TRANSPOSED = "transposed_"  # A sampled head has a row for each class, where all others have a column.
_WHITENING = "backbone/embedding_layer/"  # It is a head, though the DELF trainer stores it under the backbone.


def named_weights(model: Any) -> dict[str, tf.Variable]:
    return {path: part for path, part in named_parts(model) if isinstance(part, tf.Variable)}


def named_parts(model: Any) -> Iterator[tuple[str, Any]]:
    """Breadth first, so that each part gets its shortest path."""
    queue, seen = collections.deque([("", model)]), {id(model): model}
    while queue:
        path, part = queue.popleft()
        yield path, part
        for name, child in () if isinstance(part, tf.Variable) else tf.train.TrackableView.children(part).items():
            if id(child) not in seen:
                seen[id(child)] = child
                queue.append((f"{path}/{name}" if path else name, child))


def is_in_backbone(name: str) -> bool:
    return name.startswith(BACKBONE) and not name.startswith(_WHITENING)


def class_head_of(name: str) -> str:
    """Empty unless this weight has a part for each class."""
    head = name.replace(_TRANSPOSED, "").partition("/")[0]
    return head if head in _CLASS_HEADS else ""


def untransposed(tensors: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
    """Other models get the weights of a sampled head in the usual form."""
    return {usual_name(name): each if usual_name(name) == name else each.T for name, each in tensors.items()}


def usual_name(name: str) -> str:
    return name.replace(_TRANSPOSED, "") if class_head_of(name) else name
