"""Emission families: the values each accepts, its default priors and its distribution.

Everything that is special to a family of `build_model` is in its entry of `FAMILIES`, but for the
variants of the normal in `normal_families`, and the user's function in `own_family`.
"""

import warnings
from collections.abc import Callable, Hashable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pytensor.graph.basic import Variable

from pymc_nshmm.distributions.inflated import Inflated
from pymc_nshmm.distributions.wrapped_cauchy import WrappedCauchy
from pymc_nshmm.upstream.frames import LIBRARIES

# Parameters that one family has and a similar one lacks.
OPTIONAL_PARAMETERS = ("shape", "nu", "variance", "covariance", "zero_mass", "one_mass", "weights")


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
    log_centre, log_spread
        The mean and sd of their logs.
    n_categories
        The number of labels; 0 for numbers.
    """

    centre: np.ndarray
    spread: np.ndarray
    noise: np.ndarray
    level: np.ndarray
    log_centre: np.ndarray
    log_spread: np.ndarray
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
    with_mass : mapping
        For an end of the support that it excludes, the name of the family that adds a mass there.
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
    with_mass: Mapping[float, str] = field(default_factory=dict)

    def check(self, column: Hashable, values: np.ndarray) -> None:
        """Raise if a column's (T,) values, NaN where missing, leave the support."""
        present = values[~np.isnan(values)]
        if not len(refused := present[~self.accepts(present)]):
            return
        raise ValueError(
            f"Column {column!r} has the value {refused[0]:g}, but the {self.name!r} family takes "
            f"{self.support}. Correct the value, or choose another family with emissions=."
        )

    def without_unseen_masses(self, column: Hashable, values: np.ndarray) -> np.ndarray:
        """New (T,) values, with NaN and a warning for a zero or one that the fit never met."""
        for point, family in self.with_mass.items():
            if count := np.count_nonzero(values == point):
                warnings.warn(
                    f"Column {column!r} is exactly {point:g} in {count} of the new readings and in "
                    "none of the fitted ones, so the fit cannot say which state that favours. "
                    f"They count as missing. Otherwise fit with emissions={ {column: family} }.",
                    skip_file_prefixes=LIBRARIES,
                    stacklevel=2,
                )
                values = np.where(values == point, np.nan, values)
        return values


def plus(mean: Any, shift: Any) -> Any:
    """Shift a parameter with the identity link."""
    return mean if shift is None else mean + shift


def times(mean: Any, shift: Any) -> Any:
    """Shift a positive parameter with the log link."""
    return mean if shift is None else mean * pt.exp(shift)


def mean_prior(scales: Scales) -> Prior:
    """The prior of a real-valued family's mean."""
    return Prior(pm.Normal, {"mu": scales.centre, "sigma": 2 * scales.spread})


def variance_prior(scales: Scales) -> Prior:
    """The prior of a variance, whose mean is the square of the noise."""
    return Prior(pm.InverseGamma, {"alpha": 1.5, "beta": scales.noise**2 / 2})


def _positive_mean(scales: Scales) -> Prior:
    return Prior(pm.Gamma, {"alpha": 1.0, "beta": 1 / scales.level})


def is_count(values: np.ndarray) -> np.ndarray:
    return (values >= 0) & (values % 1 == 0)


def _categorical(p: dict[str, Any], z: Any, shift: Any) -> Call:
    if shift is None:
        return Call(pm.Categorical, p=p["probabilities"][z])
    return Call(pm.Categorical, logit_p=pt.log(p["probabilities"])[z] + shift)


def _bernoulli(p: dict[str, Any], z: Any, shift: Any) -> Call:
    if shift is None:
        return Call(pm.Bernoulli, p=p["probability"][z])
    return Call(pm.Bernoulli, logit_p=pm.math.logit(p["probability"])[z] + shift)


def _beta(p: dict[str, Any], z: Any, shift: Any) -> Call:
    mean = p["mean"][z] if shift is None else pt.sigmoid(pm.math.logit(p["mean"])[z] + shift)
    return Call(pm.Beta, mu=mean, nu=p["precision"][z])


def _inflated(base: Family, point: int, name: str, support: str) -> Family:
    """The family with a probability per state on `point`, 0 or 1. Covariates do not shift it."""
    mass = ("zero_mass", "one_mass")[point]
    return replace(
        base,
        name=name,
        priors=lambda s: base.priors(s) | {mass: _PROBABILITY},
        distribution=lambda p, z, shift: Call(
            Inflated, base.distribution(p, z, shift).unnamed(), p[mass][z], point
        ),
        accepts=lambda values: base.accepts(values) | (values == point),
        support=support,
        with_mass={end: "zero_one_inflated_beta" for end in base.with_mass if end != point},
    )


_PROBABILITY = Prior(pm.Beta, {"alpha": 1.0, "beta": 1.0})
_DIRECTION = Prior(pm.VonMises, {"mu": 0.0, "kappa": 0.001})

_FAMILIES = (
    Family(
        "normal",
        lambda s: {"mean": mean_prior(s), "variance": variance_prior(s)},
        lambda p, z, shift: Call(
            pm.Normal, mu=plus(p["mean"][z], shift), sigma=pt.sqrt(p["variance"])[z]
        ),
        real_valued=True,
    ),
    Family(
        "student_t",
        lambda s: {
            "mean": mean_prior(s),
            "squared_scale": variance_prior(s),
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
        with_mass={0: "zero_inflated_gamma"},
    ),
    Family(
        "lognormal",
        lambda s: {
            "mu": Prior(pm.Normal, {"mu": s.log_centre, "sigma": 2 * s.log_spread}),
            "sigma": Prior(pm.Gamma, {"alpha": 2.0, "beta": 2 / s.log_spread}),
        },
        lambda p, z, shift: Call(pm.LogNormal, mu=plus(p["mu"][z], shift), sigma=p["sigma"][z]),
        accepts=lambda values: values > 0,
        support="numbers above 0",
        with_mass={0: "zero_inflated_lognormal"},
    ),
    Family(
        "beta",
        lambda s: {
            "mean": _PROBABILITY,
            # Centred near the precision of a beta with the data's mean, and their noise as its sd.
            "precision": Prior(
                pm.LogNormal, {"mu": np.log(s.centre * (1 - s.centre) / s.noise**2), "sigma": 2.5}
            ),
        },
        _beta,
        accepts=lambda values: (values > 0) & (values < 1),
        support="numbers between 0 and 1",
        with_mass={0: "zero_inflated_beta", 1: "one_inflated_beta"},
    ),
    Family(
        "von_mises",
        lambda s: {
            "mean": _DIRECTION,
            "concentration": Prior(pm.Gamma, {"alpha": 1.0, "beta": 0.1}),
        },
        lambda p, z, shift: Call(
            pm.VonMises, mu=plus(p["mean"][z], shift), kappa=p["concentration"][z]
        ),
        angle=True,
    ),
    Family(
        "wrapped_cauchy",
        lambda s: {"mean": _DIRECTION, "concentration": _PROBABILITY},
        lambda p, z, shift: Call(WrappedCauchy, plus(p["mean"][z], shift), p["concentration"][z]),
        angle=True,
    ),
    Family(
        "poisson",
        lambda s: {"rate": _positive_mean(s)},
        lambda p, z, shift: Call(pm.Poisson, mu=times(p["rate"][z], shift)),
        accepts=is_count,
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
        accepts=is_count,
        support="whole numbers from 0",
    ),
    Family(
        "bernoulli",
        lambda s: {"probability": _PROBABILITY},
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
for _name, _base, _point, _support in (
    ("zero_inflated_gamma", "gamma", 0, "numbers from 0"),
    ("zero_inflated_lognormal", "lognormal", 0, "numbers from 0"),
    ("zero_inflated_poisson", "poisson", 0, "whole numbers from 0"),
    ("zero_inflated_negative_binomial", "negative_binomial", 0, "whole numbers from 0"),
    ("zero_inflated_beta", "beta", 0, "numbers from 0 and below 1"),
    ("one_inflated_beta", "beta", 1, "numbers above 0 and up to 1"),
    ("zero_one_inflated_beta", "one_inflated_beta", 0, "numbers from 0 to 1"),
):
    FAMILIES[_name] = _inflated(FAMILIES[_base], _point, _name, _support)
