"""Many separate fits."""

from pymc_nshmm.many.fits import sample_many

__all__ = ["sample_many"]
