"""The distribution of the readings in each state.

Tools read `emission.Emission`. The other files, from the bottom up:

parameters, rows
    Take an observed variable apart into its parameters, its readings and their steps.
channels, circular
    What PyMC lacks for several channels, and for angles: marginals, and probabilities of arcs.
distribution
    Log density, draws, cdf and mean of any PyMC distribution at arrays of parameters.
observed
    An observed variable's readings and parameters over the fitted steps.
written
    The `Emission` of a hand-written variable. That of `build_model` is in ``builder/``.
summaries
    Each channel's mean and marginal distribution in each state.
symbolic, distinct, likelihood
    The (T, N) table of log emissions, as a graph and as numbers.
gaussian, linear, counted
    The recognised likelihoods, which have kernels and sufficient statistics.
"""
