"""The parts of `replay`."""
