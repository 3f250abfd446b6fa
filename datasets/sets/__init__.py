"""From the data flags to opened training, validation and retrieval sets, with their classes."""
