"""Finding the slowest stage of a run, and what would speed it up."""
