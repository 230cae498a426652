"""A `pm.Model` that need not store its path."""

from typing import Any, Self

import cloudpickle
import numpy as np
import pymc as pm
from pytensor.graph.basic import Variable
from pytensor.graph.traversal import ancestors

from pymc_nshmm.spec import replicates
from pymc_nshmm.spec.model_spec import ModelSpec, hidden_path, joint_model
from pymc_nshmm.upstream.frames import Arguments
from pymc_nshmm.upstream.picklers import pickler_takes_closures
from pymc_nshmm.upstream.sample_call import (
    is_sampling_prior_predictive,
    running_posterior_predictive,
    running_sample_call,
)


class Model(pm.Model):
    """A ``pm.Model`` whose trace holds the parameters, and not the path.

    ``pm.sample`` stores the path only if ``var_names`` names it, or if there is nothing else to
    store. The same goes for the readings that PyMC imputes. Every tool in this package works from
    the parameters alone.

    ``pm.sample_posterior_predictive`` replicates the readings along a path drawn given the data
    that the model holds, for each draw of the parameters. It uses a stored path only if that was
    drawn for the same data. To simulate new series, name the path in ``sample_vars``.

    Parameters
    ----------
    name, coords, check_bounds, model
        As for ``pm.Model``.

    Examples
    --------
    >>> with ns.Model():
    ...     z = ns.MarkovChain("z", "stationary", pm.Dirichlet("A", np.ones((2, 2))), shape=len(y))
    ...     pm.Normal("y", pm.Normal("mu", shape=2)[z], observed=y)
    ...     idata = pm.sample()
    ...     replicates = pm.sample_posterior_predictive(idata)
    """

    @property
    def unobserved_value_vars(self) -> list[Variable]:
        """What a trace stores by default."""
        everything, path = super().unobserved_value_vars, hidden_path(self)
        if path is None:
            return everything
        call = running_sample_call()
        if call and call.computes_log_prior:  # that reads every free variable
            return everything
        missing = ModelSpec(self, path).missing
        unstored = {variable.name for variable in [path, *missing]}
        unstored |= {self.rvs_to_values[variable].name for variable in missing}
        unstored |= {variable.name.removesuffix("_unobserved") for variable in missing}
        return [variable for variable in everything if variable.name not in unstored] or everything

    def _simulated(self, outputs: list[Variable]) -> list[Variable]:
        """The graphs from which predictive sampling draws these variables."""
        return outputs

    def copy(self) -> Self:
        copied = super().copy()
        copied.__class__ = type(self)
        return copied

    def __reduce_ex__(self, protocol: Any) -> Any:
        # PyMC's variables hold closures, which `pickle` cannot store. A pickler that can must take
        # the model apart itself, so that a step beside it still refers to the model's variables.
        if pickler_takes_closures():
            return super().__reduce_ex__(protocol)
        return cloudpickle.loads, (cloudpickle.dumps(self),)

    def compile_fn(self, outs: Any, *, inputs: Any = None, **kwargs: Any) -> Any:
        # This is the one method of the model through which predictive sampling goes.
        call = running_posterior_predictive()
        if call is None and not is_sampling_prior_predictive():
            return super().compile_fn(outs, inputs=inputs, **kwargs)
        joint = joint_model(self)
        marginalized = joint is not self.root
        if marginalized:
            outs = [joint.named_vars.get(v.name, v) for v in outs]
            inputs = [joint.named_vars.get(v.name, v) for v in inputs]
        if isinstance(joint, Model):
            outs = joint._simulated(list(outs))
        path = hidden_path(joint)
        if call is None or path is None:
            return super().compile_fn(outs, inputs=inputs, **kwargs)
        # PyMC passes a marginalised model no stored path, since that has no such variable.
        if marginalized or replicates.needs_new_paths(call, joint, path):
            return self._compile_along_new_paths(call, path, outs, inputs, kwargs)
        return super().compile_fn(outs, inputs=inputs, **kwargs)

    def _compile_along_new_paths(
        self,
        call: Arguments,
        path: Variable,
        outs: list[Variable],
        inputs: list[Variable],
        kwargs: dict[str, Any],
    ) -> Any:
        """A function of one draw of the parameters that draws a path given the data, then `outs`.

        Stored variables that hold only along the stored paths are dropped from `inputs`.
        """
        joint, stored = joint_model(self), replicates.stored_names(call["trace"])
        spec = replicates.spec_for(joint, path, call["trace"])
        inputs = [variable for variable in inputs if not replicates.follows_path(variable, spec)]
        if path not in ancestors(outs, blockers=inputs):
            return super().compile_fn(outs, inputs=inputs, **kwargs)
        parameters = [
            variable
            for variable in joint.free_RVs
            if variable.name in stored and not replicates.follows_path(variable, spec)
        ]
        given_path = super().compile_fn(outs, inputs=[path, *inputs], **kwargs)
        rng = np.random.default_rng(kwargs["random_seed"])
        return replicates.along_posterior_paths(given_path, inputs, outs, parameters, spec, rng)
