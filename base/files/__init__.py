"""Files on any file system: paths, locks, checkpoints, text, tables and JSON."""
