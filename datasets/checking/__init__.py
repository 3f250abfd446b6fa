"""What `check` finds out about the data."""
