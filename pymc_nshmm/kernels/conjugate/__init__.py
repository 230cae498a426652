"""Emission tables, sufficient statistics and conjugate draws, with plain floats in and out."""
