"""Faster forms of some layers, for training on a CPU. They compute the same functions."""
