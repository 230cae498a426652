"""Simulated autoregressions, in which each reading feeds the next.

A built model's lags are the observed readings, which is right for its density. A draw from it
thus has the right noise, but the wrong lags. The mean is linear in the lags, so adding the
effect of (simulated - observed) lags, step by step, gives a draw of the whole series.
"""

from collections.abc import Hashable, Mapping

import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt
from pytensor.graph.basic import Variable

from pymc_nshmm.builder.emissions import Likelihood
from pymc_nshmm.spec.timeline import Timeline


def fed_back(
    model: pm.Model,
    likelihood: Likelihood,
    timeline: Timeline,
    values: Mapping[Hashable, np.ndarray],
) -> dict[Variable, Variable]:
    """Map each of the likelihood's variables that has lags to its simulated series."""
    name, readings = likelihood.name, likelihood.readings(values)
    n_steps, channels = readings.shape
    absent = np.isnan(readings)
    complete, partial, start = likelihood.parts(readings, timeline)

    # Only complete rows are lags of later ones.
    deviations = pt.zeros(readings.shape)
    for variable, steps in ((name, complete), (f"{name}_start", start)):
        if steps.any():
            drawn = model[variable].reshape((-1, channels))
            deviations = deviations[steps].set(drawn - np.nan_to_num(readings[steps]))
    slopes = model[f"{name}_ar"].reshape((-1, channels, likelihood.lags * channels))

    def advance(
        state: Variable, lagged: Variable, deviation: Variable, history: Variable, slopes: Variable
    ) -> tuple[Variable, Variable]:
        shift = pt.switch(lagged, (slopes[state] * history).sum(-1), 0.0)
        history = pt.concatenate([deviation + shift, history])[:-channels]
        return shift, history.reshape((likelihood.lags * channels,))

    states = pt.minimum(model["z"], slopes.shape[0] - 1)  # an end state has no slopes, nor readings
    shifts, _ = pytensor.scan(
        advance,
        sequences=[states, pt.as_tensor(complete | partial), deviations],
        outputs_info=[None, pt.zeros(likelihood.lags * channels)],
        non_sequences=[slopes],
        n_steps=n_steps,
        return_updates=False,
    )
    rows = {
        name: shifts[complete] if likelihood.joint else shifts[complete, 0],
        f"{name}_partial_observed": shifts[partial[:, None] & ~absent],
        f"{name}_partial_unobserved": shifts[partial[:, None] & absent],
    }
    return {model[key]: model[key] + shift for key, shift in rows.items() if key in model}
