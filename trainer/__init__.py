"""The training loop. It knows models and data only through `protocols`."""
