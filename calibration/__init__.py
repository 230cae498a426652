"""Evidence that the sampler is exact: simulation-based calibration, and planted faults."""
