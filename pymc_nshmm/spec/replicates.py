"""Posterior predictive sampling along paths that are drawn, one per draw, given the data."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import pymc as pm
import pytensor
from pytensor.graph.basic import Variable
from pytensor.graph.traversal import ancestors

from pymc_nshmm.spec.data_key import paths_fit_present_data, posterior_group
from pymc_nshmm.spec.dependence import direct_ancestors
from pymc_nshmm.spec.model_spec import ModelSpec
from pymc_nshmm.upstream.frames import Arguments


def names_in(argument: str | Sequence[str] | None) -> list[str]:
    """One of PyMC's arguments that list variables, which may also be a single name."""
    return [argument] if isinstance(argument, str) else list(argument or ())


def stored_names(trace: Any) -> set[str]:
    """The variables of anything that ``pm.sample_posterior_predictive`` takes as a trace."""
    if (posterior := posterior_group(trace)) is not None:
        return set(map(str, posterior.data_vars))
    return set(trace.varnames if isinstance(trace, pm.backends.base.MultiTrace) else trace[0])


def chooses_paths(call: Arguments, path: Variable) -> bool:
    """Whether the user asked for paths from the prior, or for those in the trace."""
    return path.name in names_in(call["sample_vars"]) + names_in(call["freeze_vars"])


def needs_new_paths(call: Arguments, model: pm.Model, path: Variable) -> bool:
    """Whether a call of ``pm.sample_posterior_predictive`` may lack paths for the model's data."""
    trace = call["trace"]
    if chooses_paths(call, path):
        return False
    if path.name not in stored_names(trace):
        return True
    # Points that the user lists by hand are taken as given.
    return not isinstance(trace, list) and not paths_fit_present_data(trace, model, path)


def follows_path(variable: Variable, spec: ModelSpec) -> bool:
    """Whether a variable's stored draws hold only along the stored paths."""
    redrawn = {spec.path, *spec.missing}
    return not redrawn.isdisjoint(direct_ancestors([variable]))


def spec_for(model: pm.Model, path: Variable, trace: Any) -> ModelSpec:
    """Read the model without the variables that were added after sampling, to be predicted."""
    stored = stored_names(trace)
    informative = set(ancestors([*model.observed_RVs, *model.potentials]))
    added = [v for v in model.free_RVs if v not in informative and v.name not in stored]
    spec = ModelSpec(model, path, ignored=frozenset(added))
    spec.check_locality()
    if spec.unfitted and not paths_fit_present_data(trace, model, path):
        raise ValueError(
            "The data have ids that the fit never saw, and the trace lacks their random effects. "
            "Call pymc_nshmm.sample_states(idata, model=...) first, which draws those given the "
            "readings."
        )
    if absent := [v.name for v in spec.parameters if v.name not in stored]:
        raise ValueError(
            f"Drawing '{path.name}' given the data needs {absent}, which the trace lacks. If you "
            f"gave pm.sample `var_names`, include them; or name '{path.name}' in `sample_vars` to "
            "simulate new series."
        )
    return spec


def along_posterior_paths(
    given_path: Callable[..., list[np.ndarray]],
    inputs: Sequence[Variable],
    outputs: Sequence[Variable],
    parameters: Sequence[Variable],
    spec: ModelSpec,
    rng: np.random.Generator,
) -> Any:
    """Make a PyTensor function that draws a path and calls ``given_path(path, *inputs)``.

    Its own inputs are `inputs` and the `parameters`, by name. The path is an exact draw given
    those parameters and the data.
    """
    arguments = [v.type(name=v.name) for v in dict.fromkeys([*inputs, *parameters])]

    @pytensor.wrap_py([v.type for v in arguments], [v.type for v in outputs])
    def replicate(*arrays: np.ndarray) -> list[np.ndarray]:
        values = {v.name: array for v, array in zip(arguments, arrays, strict=True)}
        path = spec.chain(values).sample_path(spec.log_emissions(values), rng)
        return given_path(path, *arrays[: len(inputs)])

    return pytensor.function(
        arguments,
        replicate(*arguments, return_list=True),
        mode=pytensor.compile.mode.Mode(linker="py", optimizer=None),
        allow_input_downcast=True,
    )
