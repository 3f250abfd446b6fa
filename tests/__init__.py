import evenstep_api  # noqa: F401 (it makes the checkout importable as `evenstep`)
