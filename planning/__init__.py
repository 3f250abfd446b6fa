"""From flags to a run that is ready to start."""
