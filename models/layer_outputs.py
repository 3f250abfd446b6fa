"""Looks inside a model while it runs."""

import contextlib
from collections.abc import Callable, Iterator
from typing import Any

import tensorflow as tf
import tf_keras

from .weight_names import named_parts


@contextlib.contextmanager
def layer_outputs(model: Any) -> Iterator[list[tuple[str, tf.Tensor]]]:
    """Collects each float that a layer returns, with the layer's path, in the order in which the layers finish."""
    outputs: list[tuple[str, tf.Tensor]] = []

    def recording(path: str, call: Callable[..., Any]) -> Callable[..., Any]:
        def recorded(*arguments: Any, **keywords: Any) -> Any:
            result = call(*arguments, **keywords)
            outputs.extend((path, x) for x in tf.nest.flatten(result) if tf.is_tensor(x) and x.dtype.is_floating)
            return result

        return recorded

    parts = [(path, part) for path, part in named_parts(model) if path and isinstance(part, tf_keras.layers.Layer)]
    for path, layer in parts:  # Keras has no hooks.
        vars(layer)["call"] = recording(path, layer.call)
    try:
        yield outputs
    finally:
        for _, layer in parts:
            del vars(layer)["call"]
