"""All that leans on the internals of PyMC, PyTensor, xarray or numba."""
