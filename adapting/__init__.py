"""Fits a recipe to the training data: its settings, and its classifier's head."""
