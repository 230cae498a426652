"""Numba on arrays, one algorithm per file. Nothing here checks its input or knows of PyMC."""
