"""Measurements that are too slow or too noisy for tests. Run each as `python -m benchmarks.NAME`."""

import evenstep_api  # noqa: F401 (it makes the checkout importable as `evenstep`)
