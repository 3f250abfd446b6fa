"""Finds copies, leaks and doubtful labels among the photos of a data set."""
