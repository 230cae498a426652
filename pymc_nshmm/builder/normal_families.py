"""Normal readings: one channel or several, with a covariance per state or tied, mixed or not."""

from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt

from pymc_nshmm.builder.families import (
    FAMILIES,
    Call,
    Family,
    Prior,
    Scales,
    mean_prior,
    plus,
    variance_prior,
)
from pymc_nshmm.distributions import InverseWishart
from pymc_nshmm.distributions.component_means import ComponentMeans

# Of the Dirichlet prior on a mixture's weights. It keeps components from emptying, and so their
# means from wandering over the whole prior.
WEIGHT_CONCENTRATION = 4.0


def normal_family(joint: bool, covariance: str, components: int) -> Family:
    """Return the family of one normal column or, if `joint`, of several.

    With `covariance` "tied", all states and components have the same variance or covariance.
    With "diagonal", a component's channels are independent.
    """
    tied, mixed = covariance == "tied", components > 1
    if not (joint or tied or mixed):
        return FAMILIES["normal"]
    spread = "covariance" if joint and covariance != "diagonal" else "variance"
    channel, component = ("channel",) if joint else (), ("component",) if mixed else ()
    spread_axes = ("channel", "other_channel") if spread == "covariance" else channel

    def priors(scales: Scales) -> dict[str, Prior]:
        of_spread = _covariance_prior(scales) if spread == "covariance" else variance_prior(scales)
        found = {
            "mean": Prior(
                ComponentMeans if mixed else pm.Normal,
                mean_prior(scales).arguments,
                component + channel,
            ),
            spread: of_spread._replace(
                axes=spread_axes if tied else component + spread_axes, by_state=not tied
            ),
        }
        if mixed:
            concentration = np.full(components, WEIGHT_CONCENTRATION)
            found["weights"] = Prior(pm.Dirichlet, {"a": concentration}, component)
        return found

    def distribution(p: dict[str, Any], z: Any, shift: Any) -> Call:
        scale = p[spread] if joint else pt.sqrt(p[spread])
        if joint and spread == "variance":
            scale = scale[..., None] * pt.eye(scale.shape[-1])
        if not tied:
            scale = scale[z]
        elif mixed:
            scale = pt.expand_dims(scale, -1 - len(spread_axes))
        if mixed and shift is not None:
            shift = pt.expand_dims(shift, -1 - len(channel))
        mean = plus(p["mean"][z], shift)
        normal = Call(pm.MvNormal, mean, cov=scale) if joint else Call(pm.Normal, mean, scale)
        return Call(pm.Mixture, p["weights"][z], normal.unnamed()) if mixed else normal

    def level(p: dict[str, Any], z: Any) -> Any:
        if not mixed:
            return p["mean"][z]
        return (pt.shape_padright(p["weights"], len(channel)) * p["mean"]).sum(-1 - len(channel))[z]

    name = "multivariate_normal" if joint else "normal"
    name += f" mixture of {components}" if mixed else ""
    name += f" with {covariance} covariance" if tied or (joint and spread == "variance") else ""
    return Family(
        name,
        priors,
        distribution,
        real_valued=True,
        shift_axes=channel,
        level=level,
        coords={"component": range(components)} if mixed else {},
    )


def _covariance_prior(scales: Scales) -> Prior:
    # Each diagonal entry then has the prior of a lone channel's variance.
    return Prior(InverseWishart, {"nu": len(scales.noise) + 2, "scale": np.diag(scales.noise**2)})
