"""The parts of `diagnose`: measuring, finding remedies, and the report."""
