"""Hamiltonian Monte Carlo for the parameters that have no exact update.

==============  ==========================================================================
`nuts`          One transition of the no-U-turn sampler, on any density and its gradient
`metric`        Coordinates in which the posterior is near a standard normal
`sampler`       `Sampler`: both of those, and their tuning. It knows nothing of models
`block`         Which of a model's variables are sampled this way
`density`       Their compiled density and gradient, with the path summed out
==============  ==========================================================================
"""
