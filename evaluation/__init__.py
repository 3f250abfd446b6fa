"""Picks the photos to score, scores a model on them, during training or after it, and reports."""
