"""Preprocessing strings, parsed and run, and the mixing of a batch."""
