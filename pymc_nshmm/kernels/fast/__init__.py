"""The tuned passes. Above the kernels, only `inference.py` imports them."""
