"""Utilities that several packages share. They import none of those packages."""
