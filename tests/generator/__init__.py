"""Random typed queries, each made from a seed, over tables with NULLs and edge values."""
