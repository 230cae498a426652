"""The passes of a chain with `log_odds`, whose odds of leaving a stay change from step to step.

A stay's probability is then no entry of a table, so these follow each running stay step by step.
docs/formulas.md gives the recursions under "Covariates of switching", and the bound on their error.

=================  ==========================================================================
`arithmetic`       One source for each pass, compiled for floats and for wide numbers
`hazards`          The unshifted odds of leaving at each age; `far_ages`, where no table reaches
`weibull`          Those odds and their gradient in closed form, for the default family
`moves`            What `log_odds` does to those odds at each step, and where a stay then goes
`first_stays`      The ages that an ongoing first stay may have
`lattice`          What the passes share
`forward`          The forward pass, repeated with less pruning until its error is negligible
`backward`         The smoother, and the counts that `gradient` needs
`traceback`        A draw of the path, or the most probable one
`simulate`         Paths from the prior, futures and waits
`feed`             The stays that are running at the first and the last step, for a live feed
`densities`        Whole computations behind the PyTensor Ops
=================  ==========================================================================
"""
