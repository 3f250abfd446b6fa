"""The one definition of each score, as pure functions of arrays."""
