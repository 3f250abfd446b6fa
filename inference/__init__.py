"""A trained model at work: its weights, its view of a photo, and the encoder that runs it."""
