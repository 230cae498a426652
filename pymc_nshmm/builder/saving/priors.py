"""The user's priors as data. A ``.dist()`` is stored by its name and its public parameters.

Any other prior is left out. The draws already hold all that it did to the fit, so decoding and
forecasting go on without it, and only sampling is refused.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import xarray as xr
from pytensor.tensor import TensorVariable
from pytensor.tensor.random.op import RandomVariable

from pymc_nshmm.builder.saving.document import Codec, look_up
from pymc_nshmm.distributions import InverseWishart, TransitionWeights
from pymc_nshmm.distributions.typical import is_fixed
from pymc_nshmm.spec.evaluate import evaluate

# Each distribution with its Op's parameters, in order, as arguments of `dist`. An Op takes the
# reciprocal of "1/beta", and "_" is one that `dist` fixes.
DISTRIBUTIONS: dict[str, tuple[Any, str]] = {
    "asymmetric_laplace": (pm.AsymmetricLaplace, "b kappa mu"),
    "beta": (pm.Beta, "alpha beta"),
    "cauchy": (pm.Cauchy, "alpha beta"),
    "dirichlet": (pm.Dirichlet, "a"),
    "exponential": (pm.Exponential, "scale"),
    "flat": (pm.Flat, ""),
    "gamma": (pm.Gamma, "alpha 1/beta"),
    "gumbel": (pm.Gumbel, "mu beta"),
    "half_cauchy": (pm.HalfCauchy, "beta"),
    "half_flat": (pm.HalfFlat, ""),
    "half_normal": (pm.HalfNormal, "_ sigma"),
    "half_student_t": (pm.HalfStudentT, "nu sigma"),
    "inverse_gamma": (pm.InverseGamma, "alpha beta"),
    "inverse_wishart": (InverseWishart, "nu scale"),
    "kumaraswamy": (pm.Kumaraswamy, "a b"),
    "laplace": (pm.Laplace, "mu b"),
    "logistic": (pm.Logistic, "mu s"),
    "lognormal": (pm.LogNormal, "mu sigma"),
    "multivariate_normal": (pm.MvNormal, "mu cov"),
    "normal": (pm.Normal, "mu sigma"),
    "pareto": (pm.Pareto, "alpha m"),
    "skew_normal": (pm.SkewNormal, "mu sigma alpha"),
    "student_t": (pm.StudentT, "nu mu sigma"),
    "transition_weights": (TransitionWeights, "a"),
    "triangular": (pm.Triangular, "lower c upper"),
    "truncated_normal": (pm.TruncatedNormal, "mu sigma lower upper"),
    "uniform": (pm.Uniform, "lower upper"),
    "von_mises": (pm.VonMises, "mu kappa"),
    "wald": (pm.Wald, "mu lam alpha"),
    "weibull": (pm.Weibull, "alpha beta"),
}
_NAME_OF_OP = {cls.rv_type: name for name, (cls, _) in DISTRIBUTIONS.items()}

REMEDY = "Pass what build_model was given to load(path, priors={name: ...})."


def _distribution_parts(dist: TensorVariable) -> dict[str, Any]:
    name, op = _NAME_OF_OP[type(dist.owner.op)], dist.owner.op
    values = evaluate(op.dist_params(dist.owner), {})
    parameters = {
        key.removeprefix("1/"): 1 / np.asarray(x, float) if key.startswith("1/") else np.asarray(x)
        for key, x in zip(DISTRIBUTIONS[name][1].split(), values, strict=True)
        if key != "_"
    }
    return {"name": name, "parameters": parameters}


def _distribution(name: str, parameters: dict[str, np.ndarray]) -> TensorVariable:
    return look_up(DISTRIBUTIONS, name, "distribution")[0].dist(**parameters)


DISTRIBUTION = Codec("distribution", TensorVariable, _distribution_parts, _distribution)


class _UnknownRV(RandomVariable):
    name = "unknown"
    signature = "()->()"
    dtype = "floatX"
    _print_name = ("Unknown", r"\operatorname{Unknown}")

    @classmethod
    def rng_fn(cls, rng: Any, example: Any, size: Any) -> Any:
        raise ValueError(f"A prior that was left out of the saved fit cannot be drawn. {REMEDY}")


class _Unknown(pm.Continuous):
    """A flat density whose support point is a given value."""

    rv_op = _UnknownRV()

    @classmethod
    def dist(cls, example: Any, **kwargs: Any) -> TensorVariable:
        return super().dist([pt.as_tensor(example)], **kwargs)

    def support_point(rv: Any, size: Any, example: Any) -> TensorVariable:
        return example

    def logp(value: Any, example: Any) -> TensorVariable:
        return pt.zeros_like(value)


@dataclass(frozen=True, eq=False)
class LeftOut:
    """Stands in ``priors`` for one that a file cannot hold. `example` is a posterior draw."""

    example: np.ndarray

    def __call__(self, name: str, dims: tuple[str, ...]) -> TensorVariable:
        return _Unknown(name, self.example, dims=dims, shape=self.example.shape)


def left_out(priors: Mapping[str, Any]) -> list[str]:
    """The names of the priors that are `LeftOut`."""
    return [name for name, prior in priors.items() if isinstance(prior, LeftOut)]


def require_all_priors(priors: Mapping[str, Any]) -> None:
    """Raise if one was left out of the file that these came from."""
    if names := left_out(priors):
        raise ValueError(f"Sampling needs the priors of {names}, which the file lacked. {REMEDY}")


def storable_priors(
    priors: Mapping[str, Any], model: pm.Model, posterior: xr.Dataset
) -> dict[str, Any]:
    """The priors of a model, each as text, an array, a ``.dist()`` or `LeftOut`."""
    found = {}
    for name, prior in priors.items():
        if isinstance(prior, str) or _is_listed(prior):
            found[name] = prior
        elif is_fixed(model[name]):  # from the model, where pm.set_data may have changed it
            found[name] = np.asarray(evaluate([model[name]], {})[0], float)
        elif name in posterior:
            found[name] = LeftOut(posterior[name].isel(chain=0, draw=0).to_numpy().astype(float))
        else:
            raise ValueError(
                f"A file cannot hold priors[{name!r}], so it needs the draws of {name!r}, which "
                "the trace lacks. Add them with pm.compute_deterministics, or name it in "
                "pm.sample's `var_names`."
            )
    return found


def _is_listed(prior: Any) -> bool:
    """Whether a prior is one of `DISTRIBUTIONS`, with numbers as its parameters."""
    node = prior.owner if isinstance(prior, TensorVariable) else None
    if node is None or type(node.op) not in _NAME_OF_OP:
        return False
    return all(map(is_fixed, node.op.dist_params(node)))
