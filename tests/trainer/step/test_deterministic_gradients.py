import pytest
import tensorflow as tf

from evenstep.trainer.step.deterministic_gradients import deterministic_gradients


def noise(*shape):
    return tf.random.stateless_normal(shape, [len(shape), shape[-1]])


def gradients(function, *inputs):
    with tf.GradientTape() as tape:
        tape.watch(inputs)
        output = function(*inputs)
    return tape.gradient(output, inputs, noise(*output.shape))


def assert_same_without(op_type, function, *inputs):
    usual = gradients(function, *inputs)
    with deterministic_gradients():
        traced = tf.function(lambda: gradients(function, *inputs), autograph=False).get_concrete_function()
    assert not [op for op in traced.graph.get_operations() if op.type.startswith(op_type)]
    for ours, theirs in zip(traced(), usual, strict=True):
        tf.debugging.assert_near(ours, theirs, atol=1e-5)


@pytest.mark.parametrize("side", [7, 8])
@pytest.mark.parametrize(
    ("size", "padding"), [(3, "VALID"), (3, "SAME"), (2, "SAME"), (2, "VALID"), (3, [[0, 0], [1, 1], [2, 0], [0, 0]])]
)
def test_max_pooling_with_ties(side, size, padding):
    values = tf.round(noise(2, side, side + 1, 3)) - 1
    assert_same_without("MaxPoolGrad", lambda x: tf.nn.max_pool2d(x, size, 2, padding), values)


def test_frozen_batch_norm():
    def normalise(values, scale, offset):
        statistics = {"mean": noise(3), "variance": tf.exp(noise(3)), "is_training": False}
        return tf.compat.v1.nn.fused_batch_norm(values, scale, offset, **statistics)[0]

    assert_same_without("FusedBatchNormGrad", normalise, noise(2, 4, 5, 3), noise(3) + 2, noise(3))
