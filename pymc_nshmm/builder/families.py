"""Emission families: the values each accepts, its default priors and its distribution.

Everything that is special to a family of `build_model` is in its entry of `FAMILIES`.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pytensor.graph.basic import Variable

from pymc_nshmm.distributions import InverseWishart

# Parameters that one family has and a similar one lacks.
OPTIONAL_PARAMETERS = ("shape", "nu", "variance", "covariance")


class Scales(NamedTuple):
    """What the default priors know of the data: one number, or one per channel.

    Attributes
    ----------
    centre, spread
        The mean and sd of the readings.
    noise
        An estimate of their sd within a state.
    level
        The mean of those that are positive.
    n_categories
        The number of labels; 0 for numbers.
    """

    centre: np.ndarray
    spread: np.ndarray
    noise: np.ndarray
    level: np.ndarray
    n_categories: int


class Prior(NamedTuple):
    """A default prior; ``axes`` are its dims after "state", which it has if ``by_state``."""

    distribution: Callable
    arguments: dict[str, Any]
    axes: tuple[str, ...] = ()
    by_state: bool = True

    @property
    def dims(self) -> tuple[str, ...]:
        """All of the parameter's dims."""
        return ("state", *self.axes) if self.by_state else self.axes


class Call:
    """A PyMC distribution and its arguments, as in ``Call(pm.Normal, mu=0, sigma=1)``."""

    def __init__(self, distribution: Any, /, *args: Any, **kwargs: Any) -> None:
        self.distribution, self.args, self.kwargs = distribution, args, kwargs

    def named(self, name: str, **options: Any) -> Variable:
        """Add the variable to the model on the context."""
        return self.distribution(name, *self.args, **self.kwargs, **options)

    def unnamed(self) -> Variable:
        """Return the variable outside any model."""
        return self.distribution.dist(*self.args, **self.kwargs)


@dataclass(frozen=True)
class Family:
    """An emission family.

    Attributes
    ----------
    name : str
        Names it in messages and in the trace's attributes.
    priors : callable
        From the data's `Scales` to a `Prior` for each parameter, by name.
    distribution : callable
        ``distribution(p, z, shift)`` returns a `Call`, in which ``p[name][z]`` is a parameter at
        each reading. That may have several leading axes, so count axes from the end. ``shift`` is
        what lags and covariates add on the scale of the family's link, or None without them.
    accepts, support
        Which of an array of readings are possible, and the same in words for the error message.
    real_valued : bool
        Whether ``shift`` is added to a parameter "mean", in the readings' units. Only such
        families take lags.
    angle : bool
        Whether the readings are radians, to be wrapped and to be drawn as angles.
    labels : bool
        Whether they are labels, which the distribution sees as codes from 0.
    shift_axes : tuple of str
        The dims of one reading's ``shift``.
    level : callable
        ``level(p, z)`` is the mean of a real-valued family before any shift.
    coords : mapping
        Coordinates that only this family's parameters have.
    """

    name: str
    priors: Callable[[Scales], dict[str, Prior]]
    distribution: Callable[[dict[str, Any], Any, Any], Call]
    accepts: Callable[[np.ndarray], np.ndarray] = np.isfinite
    support: str = "numbers"
    real_valued: bool = False
    angle: bool = False
    labels: bool = False
    shift_axes: tuple[str, ...] = ()
    level: Callable[[dict[str, Any], Any], Any] = lambda p, z: p["mean"][z]
    coords: Mapping[str, Any] = field(default_factory=dict)


def plus(mean: Any, shift: Any) -> Any:
    """Shift a parameter with the identity link."""
    return mean if shift is None else mean + shift


def times(mean: Any, shift: Any) -> Any:
    """Shift a positive parameter with the log link."""
    return mean if shift is None else mean * pt.exp(shift)


def _mean(scales: Scales, *axes: str) -> Prior:
    return Prior(pm.Normal, {"mu": scales.centre, "sigma": 2 * scales.spread}, axes)


def _variance(scales: Scales) -> Prior:
    return Prior(pm.InverseGamma, {"alpha": 1.5, "beta": scales.noise**2 / 2})


def _covariance(scales: Scales) -> Prior:
    # Each diagonal entry then has the prior of a lone channel's variance.
    arguments = {"nu": len(scales.noise) + 2, "scale": np.diag(scales.noise**2)}
    return Prior(InverseWishart, arguments, ("channel", "other_channel"))


def _positive_mean(scales: Scales) -> Prior:
    return Prior(pm.Gamma, {"alpha": 1.0, "beta": 1 / scales.level})


def _is_count(values: np.ndarray) -> np.ndarray:
    return (values >= 0) & (values % 1 == 0)


def _categorical(p: dict[str, Any], z: Any, shift: Any) -> Call:
    if shift is None:
        return Call(pm.Categorical, p=p["probabilities"][z])
    return Call(pm.Categorical, logit_p=pt.log(p["probabilities"])[z] + shift)


def _bernoulli(p: dict[str, Any], z: Any, shift: Any) -> Call:
    if shift is None:
        return Call(pm.Bernoulli, p=p["probability"][z])
    return Call(pm.Bernoulli, logit_p=pm.math.logit(p["probability"])[z] + shift)


_FAMILIES = (
    Family(
        "normal",
        lambda s: {"mean": _mean(s), "variance": _variance(s)},
        lambda p, z, shift: Call(
            pm.Normal, mu=plus(p["mean"][z], shift), sigma=pt.sqrt(p["variance"])[z]
        ),
        real_valued=True,
    ),
    # Not chosen by name: normal columns that share a covariance become this.
    Family(
        "multivariate_normal",
        lambda s: {"mean": _mean(s, "channel"), "covariance": _covariance(s)},
        lambda p, z, shift: Call(pm.MvNormal, mu=plus(p["mean"][z], shift), cov=p["covariance"][z]),
        shift_axes=("channel",),
        real_valued=True,
    ),
    Family(
        "student_t",
        lambda s: {
            "mean": _mean(s),
            "squared_scale": _variance(s),
            "nu": Prior(pm.Gamma, {"alpha": 2.0, "beta": 0.1}),
        },
        lambda p, z, shift: Call(
            pm.StudentT,
            mu=plus(p["mean"][z], shift),
            sigma=pt.sqrt(p["squared_scale"])[z],
            nu=p["nu"][z],
        ),
        real_valued=True,
    ),
    Family(
        "gamma",
        lambda s: {
            "mean": _positive_mean(s),
            "shape": Prior(pm.Gamma, {"alpha": 1.0, "beta": 0.05}),
        },
        lambda p, z, shift: Call(
            pm.Gamma, alpha=p["shape"][z], beta=p["shape"][z] / times(p["mean"][z], shift)
        ),
        accepts=lambda values: values > 0,
        support="numbers above 0",
    ),
    Family(
        "von_mises",
        lambda s: {
            "mean": Prior(pm.VonMises, {"mu": 0.0, "kappa": 0.001}),
            "concentration": Prior(pm.Gamma, {"alpha": 1.0, "beta": 0.1}),
        },
        lambda p, z, shift: Call(
            pm.VonMises, mu=plus(p["mean"][z], shift), kappa=p["concentration"][z]
        ),
        angle=True,
    ),
    Family(
        "poisson",
        lambda s: {"rate": _positive_mean(s)},
        lambda p, z, shift: Call(pm.Poisson, mu=times(p["rate"][z], shift)),
        accepts=_is_count,
        support="whole numbers from 0",
    ),
    Family(
        "negative_binomial",
        lambda s: {
            "rate": _positive_mean(s),
            # Centred where the variance is about twice a Poisson's.
            "shape": Prior(pm.LogNormal, {"mu": np.log(s.level), "sigma": 2.5}),
        },
        lambda p, z, shift: Call(
            pm.NegativeBinomial, mu=times(p["rate"][z], shift), alpha=p["shape"][z]
        ),
        accepts=_is_count,
        support="whole numbers from 0",
    ),
    Family(
        "bernoulli",
        lambda s: {"probability": Prior(pm.Beta, {"alpha": 1.0, "beta": 1.0})},
        _bernoulli,
        accepts=lambda values: (values == 0) | (values == 1),
        support="booleans, or 0 and 1",
    ),
    Family(
        "categorical",
        lambda s: {
            "probabilities": Prior(pm.Dirichlet, {"a": np.ones(s.n_categories)}, ("category",))
        },
        _categorical,
        labels=True,
        shift_axes=("category",),
    ),
)
FAMILIES = {family.name: family for family in _FAMILIES}
