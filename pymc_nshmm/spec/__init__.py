"""Reads a PyMC model into the tables that the kernels take, and sums its path out."""
