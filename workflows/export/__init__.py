"""Exporting a model as a SavedModel or a TFLite file."""
