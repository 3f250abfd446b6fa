"""The index, search in it, and matching."""
