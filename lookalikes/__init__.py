"""Finds the photos that show one scene, so that splits and scores keep them together."""
