"""Describing, indexing, searching and matching photos, and scoring the results."""
