"""One training step: forward and backward passes, gradient accumulation, and the optimiser's update."""
