"""Exporting a model as a SavedModel, a TFLite file or an ONNX file."""
