"""The tuned passes. Above the kernels, only `inference/` imports them."""
