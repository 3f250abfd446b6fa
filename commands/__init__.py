"""One module for each command. Its `run` prints the result, and the Python API calls the function behind it."""
