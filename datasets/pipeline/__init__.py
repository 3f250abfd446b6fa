"""The tf.data input pipeline, from a step number to a batch."""
