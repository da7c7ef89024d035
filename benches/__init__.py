"""Benchmarks of the release binary. Each is a module with `add_arguments` and `run`, listed in `__main__`."""
