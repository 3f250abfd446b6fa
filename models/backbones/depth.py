"""Numbers the weights of a backbone by depth, for a learning rate that decays towards the input."""

import re
from collections.abc import Iterator
from typing import Any

import tensorflow as tf
import tf_keras

from ..weight_names import BACKBONE, is_in_backbone, named_weights


def depth_groups(layer: tf_keras.layers.Layer, group_starts: str) -> dict[str, int]:
    variables = {BACKBONE + name: each for name, each in named_weights(layer).items()}
    variables = {name: each for name, each in variables.items() if is_in_backbone(name)}
    unplaced, number = set(map(id, variables.values())), 0
    numbers: dict[int, int] = {}
    for name, part in _parts(layer):
        own = [each for each in named_weights(part).values() if id(each) in unplaced]
        # A normalisation has only vectors, and so stays with the layer before it.
        starts = re.fullmatch(group_starts, name) if group_starts else any(each.shape.rank > 1 for each in own)
        number += bool(starts and own and numbers)
        numbers |= dict.fromkeys(map(id, own), number)
        unplaced -= numbers.keys()
    return {name: numbers.get(id(each), 0) for name, each in variables.items()}  # Positions and tokens are in no part.


def _parts(whole: Any) -> Iterator[tuple[str, tf_keras.layers.Layer]]:
    """The layers in the order of their assignment. Lists and Keras models count as the layers in them."""
    children = dict(tf.train.TrackableView.children(whole))
    if isinstance(whole, tf_keras.Model):
        children = {each.name: each for each in whole.layers}
    for name, part in children.items():
        if isinstance(part, list | tuple | dict | tf_keras.Model):
            yield from _parts(part)
        elif isinstance(part, tf.Module):
            yield name, part
