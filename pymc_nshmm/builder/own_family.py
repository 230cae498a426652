"""The family that a user's function defines."""

import inspect
from collections.abc import Callable
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pymc.distributions.shape_utils import change_dist_size
from pytensor.graph.basic import Variable

from pymc_nshmm.builder.families import Call, Family, Prior, is_count
from pymc_nshmm.builder.priors import Priors
from pymc_nshmm.spec.emissions.circular import CIRCULAR
from pymc_nshmm.spec.evaluate import evaluate

EXAMPLE = "lambda mu, b: pm.Laplace.dist(mu, b)"


def own_family(function: Callable[..., Variable]) -> Family:
    """Return the family of a function from named parameters to a ``.dist()`` of one reading.

    Each argument is a parameter with one value per state. Its prior is in `build_model`'s
    ``priors``, or else is the argument's default. But an argument named ``shift`` is the effect of
    covariates, and 0 without them. If it only moves the distribution along the line, it is in the
    readings' units, and takes the effect of lags too.
    """
    arguments = dict(inspect.signature(function).parameters)
    takes_shift = arguments.pop("shift", None) is not None
    by_name = (inspect.Parameter.POSITIONAL_OR_KEYWORD, inspect.Parameter.KEYWORD_ONLY)
    if not arguments or any(argument.kind not in by_name for argument in arguments.values()):
        raise ValueError(
            f"A function in emissions must name each parameter as an argument, as in {EXAMPLE}."
        )
    priors = {key: Prior(_declare, {"prior": each.default}) for key, each in arguments.items()}

    def distribution(p: dict[str, Any], z: Any, shift: Any) -> Call:
        given = {key: p[key][z] for key in arguments}
        if takes_shift:
            given["shift"] = pt.constant(np.float64(0)) if shift is None else shift
        elif shift is not None:
            raise ValueError(
                "covariates do not know which parameter of your function in emissions to move. "
                "Give it an argument named shift, as in "
                "lambda mu, b, shift: pm.Laplace.dist(mu + shift, b)."
            )
        return _Given(function(**given))

    example = distribution({key: pt.vector(key) for key in arguments}, slice(None), None).unnamed()
    op = getattr(getattr(example, "owner", None), "op", None)
    if getattr(op, "ndim_supp", None) != 0 or example.ndim != 1:
        raise ValueError(
            "A function in emissions must return the .dist() of one number for each entry of its "
            f"arguments, as {EXAMPLE} does. Write any other model by hand."
        )
    discrete = "int" in example.dtype
    location = _location(distribution, list(arguments)) if takes_shift and not discrete else None
    return Family(
        "custom",
        lambda scales: dict(priors),
        distribution,
        accepts=(lambda values: is_count(abs(values))) if discrete else np.isfinite,
        support="whole numbers" if discrete else "numbers",
        real_valued=location is not None,
        angle=type(op) in CIRCULAR,
        level=lambda p, z: p[location][z] if location else None,
    )


def _location(distribution: Callable[..., Call], keys: list[str]) -> str | None:
    """The parameter that moves the distribution along the line just as the shift does, if any."""
    readings = np.array([-0.7, 0.3, 2.1])

    def density(moved: str, distance: float) -> np.ndarray:
        values = {key: np.full(3, 0.5 + distance * (key == moved)) for key in [*keys, "shift"]}
        parameters = {key: pt.constant(value) for key, value in values.items()}
        variable = distribution(parameters, slice(None), parameters["shift"]).unnamed()
        return evaluate([pm.logp(change_dist_size(variable, 3), readings + distance)], {})[0]

    def is_location(key: str) -> bool:
        # Far enough to meet any bound of censoring or truncation.
        moved = [density(key, distance) for distance in (-1e9, 1e9)]
        return bool(np.isfinite(moved).all() and np.allclose(moved, density(key, 0), atol=1e-4))

    return next(filter(is_location, keys), None) if is_location("shift") else None


class _Given(Call):
    """A distribution that is already a ``.dist()``."""

    def named(self, name: str, **options: Any) -> Variable:
        sized = change_dist_size(self.distribution, np.shape(options["observed"]))
        return pm.modelcontext(None).register_rv(sized, name, **options)

    def unnamed(self) -> Variable:
        return self.distribution


def _declare(name: str, prior: Any, dims: tuple[str, ...], shape: tuple[int, ...]) -> Variable:
    """Add a parameter that ``priors`` does not name, with its argument's default as its prior."""
    if prior is inspect.Parameter.empty:
        raise ValueError(
            f"A parameter of your function in emissions has no prior. Give it one with "
            f"priors={{{name!r}: ...}}, or as the argument's default: a .dist() or fixed numbers."
        )
    return Priors({name: prior}).declare(name, dims, _declare)
