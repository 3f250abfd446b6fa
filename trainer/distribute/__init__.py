"""Devices and hosts: the tf.distribute strategy, and what workers tell each other."""
