"""One module for each command. Its `run` calls a workflow and prints the result."""
