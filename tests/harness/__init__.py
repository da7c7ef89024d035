"""What the tests and the benchmarks share: the server launcher, the clients and the data generators."""
