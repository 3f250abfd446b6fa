"""What `build` writes: shuffled shards of encoded images."""
