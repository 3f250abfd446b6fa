"""What a run stores: its settings, checkpoints, best weights and logs."""
