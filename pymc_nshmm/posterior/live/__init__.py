"""Live feeds. Shapes are over R rows, N states, C channels and D draws.

=================  ==========================================================================
`live_filter`      The public `LiveFilter`: which unit a row belongs to, and pickling
`rows`             What the user passes, as encoded rows; `clock` counts the steps between them
`units`            What a feed remembers of one unit, and the covariates of its next steps
`feed`             Units taken a step on, many at once
`resuming`         Units that take up the model's own sequences
`step_model`       The model at new steps; `densities` of readings in each state
`effects`          Random effects of an id that the fit never saw, as linear shifts
`learning`         Their posterior as readings arrive; `moves` redraws them
`outlook`          Forecasts and waits from the units' present steps
=================  ==========================================================================
"""

from pymc_nshmm.posterior.live.live_filter import LiveFilter

__all__ = ["LiveFilter"]
