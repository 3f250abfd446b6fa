"""Times the stages of a run apart, and finds what would make it faster."""
