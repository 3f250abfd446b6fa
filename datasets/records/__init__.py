"""TFRecord shards on disk: their format, their index, their names and labels.txt."""
