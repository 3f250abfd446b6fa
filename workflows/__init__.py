"""What the commands and the Python API do. Only here do data, models, the trainer and retrieval meet."""
