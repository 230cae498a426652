"""``n_states="auto"``: the priors of `spec.hierarchy`, and the options that they rule out."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pymc as pm
from scipy.special import gammainc

from pymc_nshmm.builder.priors import Priors
from pymc_nshmm.checks import require_count
from pymc_nshmm.distributions import TransitionWeights
from pymc_nshmm.distributions.typical import typical_value
from pymc_nshmm.spec.hierarchy import ALPHA, BETA, GAMMA, KAPPA, mark_top_level

MAX_STATES = 20
# The smaller top-level weights are about exp(-1 / gamma), which floats must be able to hold.
LEAST_CONCENTRATION, MOST_MASS_BELOW = 0.01, 0.02

_REFUSED = {
    "state_names": "names a known number of states. Label some steps with known_states instead",
    "allowed": "describes a known set of states",
    "ends_in": "gives one state a role of its own, and inferred states are interchangeable",
    "switching": (
        "needs coefficients for every pair of states, and leaves the hierarchical Dirichlet "
        "process with no exact update"
    ),
}


def count_slots(n_states: Any, max_states: Any, priors: Mapping | None, **options: Any) -> int:
    """The number of states that the model has room for. `options` are those of `_REFUSED`."""
    if not isinstance(n_states, str):
        require_count(n_states, "n_states", 1)
        if max_states != MAX_STATES:
            raise ValueError(
                f"max_states limits n_states='auto', but n_states is {n_states}. Leave it out."
            )
        return n_states
    if n_states != "auto":
        raise ValueError(f"n_states must be a whole number or 'auto', not {n_states!r}.")
    require_count(max_states, "max_states", 2)
    for name, value in options.items():
        if value is not None:
            raise ValueError(
                f"{name} cannot be used with n_states='auto': it {_REFUSED[name]}. Leave it out, "
                "or choose the number with count_states or compare_states and give it as n_states."
            )
    for name in {"initial", "weights", "transitions", BETA}.intersection(priors or ()):
        raise ValueError(
            f"priors cannot name {name!r} with n_states='auto', since its prior is what infers "
            f"the number of states. Give priors for {GAMMA!r} and {ALPHA!r}, or give n_states."
        )
    return max_states


def declare_hierarchy(
    priors: Priors, dims: tuple[str, ...], sticky: bool, typical_stay: float
) -> tuple[Any, Any]:
    """Add the HDP to the model on the context; return its `initial`, and rows of these `dims`.

    The rows are a plain HMM's transitions if `sticky`, and else weights. All groups' rows share
    the top-level weights, and so their states.
    """
    model = pm.modelcontext(None)
    n_states = len(model.coords["state"])
    # Small, so that the data must earn each state. Under a mean of 2, copies of the true states
    # come and go so freely that the true count is often not the most probable.
    gamma = _concentration(priors, GAMMA, shape=4.0, mean=0.15)
    alpha = _concentration(priors, ALPHA, shape=2.0, mean=8.0)
    beta = pm.Dirichlet(BETA, gamma * np.full(n_states, 1 / n_states), dims="state")
    mark_top_level(beta)
    initial = pm.Dirichlet("initial", alpha * beta, dims="state")
    dims, own = (*dims, "next_state"), np.eye(n_states)
    shape = tuple(len(model.coords[dim]) for dim in dims)
    if not sticky:
        a = alpha * beta * np.broadcast_to(1 - own, shape)
        return initial, TransitionWeights("weights", a, dims=dims, shape=shape)
    # A stay lasts about kappa / alpha steps.
    kappa = _concentration(priors, KAPPA, shape=1.0, mean=4 * typical_stay)
    a = alpha * beta + kappa * np.broadcast_to(own, shape)
    return initial, pm.Dirichlet("transitions", a, dims=dims, shape=shape)


def _concentration(priors: Priors, name: str, shape: float, mean: float) -> Any:
    """Declare a concentration, which must have a Gamma prior or be fixed."""
    variable = priors.declare(name, (), pm.Gamma, alpha=shape, beta=shape / mean)
    model = pm.modelcontext(None)
    if variable in model.data_vars and np.isfinite(variable.get_value()):
        below = float(variable.get_value() < LEAST_CONCENTRATION)
    elif variable in model.free_RVs and isinstance(variable.owner.op, pm.Gamma):
        own_shape, scale = map(typical_value, variable.owner.op.dist_params(variable.owner))
        below = gammainc(own_shape, LEAST_CONCENTRATION / scale)
    else:
        raise ValueError(
            f"priors[{name!r}] must be a pm.Gamma.dist() or a positive number, since only those "
            "have an exact update."
        )
    if below > MOST_MASS_BELOW:
        raise ValueError(
            f"priors[{name!r}] puts {below:.0%} of its mass below {LEAST_CONCENTRATION}, where "
            "weights are too small for floating point. Give a larger number or a tighter Gamma."
        )
    return variable
