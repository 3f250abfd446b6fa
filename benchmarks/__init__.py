"""Measurements that are too slow or too noisy for tests. Run each as `python -m benchmarks.NAME`."""

import importlib.util

if importlib.util.find_spec("absl"):  # The PyTorch peer may run in an environment that has nothing else.
    import evenstep_api  # noqa: F401 (it makes the checkout importable as `evenstep`)
