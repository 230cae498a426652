"""A fit's emissions, as the tools ask for them."""

from collections.abc import Hashable

import numpy as np

from pymc_nshmm.posterior.fit import Fit
from pymc_nshmm.spec.emissions.emission import Emission
from pymc_nshmm.spec.evaluate import Values


def all_emissions(fit: Fit, job: str, remedy: str) -> list[Emission]:
    """The emissions, for a job that needs them to be all that depends on the path."""
    for variable in fit.spec.dependents:
        if variable not in fit.model.observed_RVs:
            raise ValueError(
                f"Cannot {job}: '{variable.name}' depends on the path but is a Potential or a "
                f"latent variable, not a distribution of readings. {remedy}"
            )
    return fit.spec.emissions


def draws_for(fit: Fit, emissions: list[Emission]) -> list[Values]:
    """Each draw's values, with any parameters that no old reading depends on but new ones do."""
    needed = {variable for emission in emissions for variable in emission.free_variables}
    fit.load({variable for variable in needed if variable.name not in fit.loaded})
    return list(fit.values("Starting"))


def readings(fit: Fit) -> dict[Hashable, np.ndarray]:
    """Each channel's (T,) readings, in the user's order: labels as codes, NaN where missing."""
    series = {name: x for emission in fit.spec.emissions for name, x in emission.series()}
    return {name: series[name] for name in fit.spec.channels or series}
