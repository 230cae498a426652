"""Hamiltonian Monte Carlo for the parameters that have no exact update.

==============  ==========================================================================
`nuts`          One transition of the no-U-turn sampler, on any density and its gradient
`metric`        Coordinates in which the posterior is near a standard normal
`centring`      A change of variables that takes the funnel out of ``tau * raw``
`sampler`       `Sampler`: all of those, and their tuning. It knows nothing of models
`block`         Which of a model's variables are sampled this way
`density`       Their compiled density and gradient, with the path summed out
==============  ==========================================================================
"""
