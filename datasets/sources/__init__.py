"""What `build` reads: one module for each kind of source."""
