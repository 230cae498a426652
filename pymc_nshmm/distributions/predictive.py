"""Warn when posterior predictive sampling is about to draw the path from its prior.

PyMC draws a variable that the trace lacks from its parents alone. A path's posterior also needs
the readings and their parameters, which are not among its parents.
"""

import warnings
from pathlib import Path

import pymc as pm
from pytensor.graph.basic import Variable
from pytensor.graph.traversal import ancestors

from pymc_nshmm.frames import arguments_of

LIBRARIES = (str(Path(pm.__file__).parent), str(Path(__file__).parents[1]))


def warn_of_prior_path(path: Variable) -> None:
    """Call this when `path` is being compiled into a function that draws it."""
    call = arguments_of("sample_posterior_predictive")
    if not call or path.name in (call["sample_vars"] or ()):
        return
    model = call["model"]
    if hasattr(model, "joint_model"):
        cause = "A marginalised model has no path"
        remedy = "then sample the predictive of the model that was given to marginalize."
    elif path in model.free_RVs and path in ancestors([*model.observed_RVs, *model.potentials]):
        cause = f"The trace has no '{path.name}'"
        remedy = f"or name '{path.name}' in `sample_vars` to ask for new paths."
    else:
        return
    warnings.warn(
        f"{cause}, so PyMC draws new paths from the chain's prior, which ignore the readings. To "
        f"replicate the fitted series, first call pymc_nshmm.sample_states(idata); {remedy}",
        skip_file_prefixes=LIBRARIES,
        stacklevel=2,
    )
