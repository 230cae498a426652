"""Pictures of what `pymc_nshmm.posterior` returns."""
