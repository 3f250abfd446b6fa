"""Heads and losses on top of a backbone: the values of --task."""
