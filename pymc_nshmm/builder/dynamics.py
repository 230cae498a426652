"""The path of states, and the priors of how it starts, stays and moves."""

from collections.abc import Callable, Hashable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import pymc as pm
import pytensor.tensor as pt

from pymc_nshmm.builder.ends import known_with_ends
from pymc_nshmm.builder.hierarchy import declare_hierarchy
from pymc_nshmm.builder.pooling import pooled_concentrations, pooled_parameter
from pymc_nshmm.builder.priors import Priors
from pymc_nshmm.builder.running import RunningWeights, durations_of_all, with_end_entries
from pymc_nshmm.builder.stay_limits import prior_scales
from pymc_nshmm.checks import check_first_stay
from pymc_nshmm.distributions import MarkovChain, SemiMarkovChain, TransitionWeights
from pymc_nshmm.distributions.typical import typical_value
from pymc_nshmm.spec.columns import Column
from pymc_nshmm.spec.timeline import Timeline, storable


@dataclass(frozen=True, eq=False)
class _DurationParameters:
    """Declares the parameters of a duration family: one per state, or per group and state.

    Attributes
    ----------
    typical : float or (N,) array
        The prior's mean stay.
    minimum : int or (N,) array
        The shortest stay. No prior is centred below it, where the data say little.
    grouped : bool
    random_effects : bool
        Whether subjects have their own shifts of the odds of switching.
    """

    priors: Priors
    typical: Any
    minimum: Any
    grouped: bool
    random_effects: bool

    def length(self, key: str) -> Any:
        """A parameter that is measured in steps."""
        if self._is_pooled(key) or self.random_effects:
            # Wide: a few groups or subjects say little of their centre, so a slope here biases it.
            median = np.maximum(self.typical ** (2 / 3), self.minimum)
            return self._declare(key, "length", pm.LogNormal, mu=np.log(median), sigma=1.5)
        # The density vanishes at 0: a state that always lasts one step only mops up noise's shape.
        return self._declare(key, "length", pm.Gamma, alpha=3.0, beta=3 / self.typical)

    def log_length(self, key: str) -> Any:
        """The logarithm of one."""
        centre = np.maximum(np.log(self.typical) / 2, np.log(self.minimum))
        return self._declare(key, "log length", pm.Normal, mu=centre, sigma=2.5)

    def shape(self, key: str, **prior: float) -> Any:
        """A positive parameter with no unit, and a Gamma prior."""
        return self._declare(key, "shape", pm.Gamma, **prior)

    def _is_pooled(self, key: str) -> bool:
        return self.grouped and f"duration_{key}" not in self.priors.given

    def _declare(self, key: str, kind: str, family: Any, **prior: Any) -> Any:
        """The parameter with this prior; or the groups' parameters, about a centre that has it."""
        name, dims = f"duration_{key}", ("group", "state") if self.grouped else ("state",)
        if not self._is_pooled(key):
            return self.priors.declare(name, dims, family, **prior)
        centre = self.priors.declare(f"{name}_pooled", ("state",), family, **prior)
        return pooled_parameter(name, self.priors, centre, kind)


DURATIONS: dict[str, Callable[[_DurationParameters], Any]] = {
    "weibull": lambda p: pm.Weibull.dist(
        alpha=p.shape("shape", alpha=4.0, beta=1.5), beta=p.length("scale")
    ),
    "poisson": lambda p: pm.Poisson.dist(p.length("rate")),
    "negative_binomial": lambda p: pm.NegativeBinomial.dist(
        mu=p.length("rate"), alpha=p.shape("shape", alpha=2.0, beta=0.1)
    ),
    "lognormal": lambda p: pm.LogNormal.dist(
        mu=p.log_length("mu"), sigma=p.shape("sigma", alpha=2.0, beta=3.0)
    ),
}


@dataclass(frozen=True, eq=False)
class Dynamics:
    """All that decides the prior of the path."""

    states: pd.Index
    durations: str | Callable[[], Any]
    max_duration: int | None
    first_stay: str | None
    allowed: np.ndarray
    typical_stay: float
    group: Column | None
    n_ends: int = 0  # the last states, which ``ends_in`` names, and which have no parameters
    min_duration: tuple[int, ...] | None = None  # by state
    infers_states: bool = False

    def __post_init__(self) -> None:
        choices = [*DURATIONS, "geometric"]
        if not callable(self.durations) and not (
            isinstance(self.durations, str) and self.durations in choices
        ):
            raise ValueError(
                f"durations must be one of {choices}, or a function that declares its parameters "
                f"and returns a .dist(), not {self.durations!r}."
            )
        check_first_stay(self.first_stay)
        if self.durations == "geometric" and self.max_duration is not None:
            raise ValueError(
                "max_duration cannot cap durations='geometric', which is a plain HMM. "
                "Leave it out, or choose another duration family."
            )
        if self.infers_states and len(set(self.min_duration or ())) > 1:
            raise ValueError(
                "min_duration must be one length for all states with n_states='auto', since "
                "inferred states are interchangeable."
            )
        if self.durations == "geometric" and self.min_duration is not None:
            raise ValueError(
                "min_duration cannot hold with durations='geometric', a plain HMM, in which any "
                "stay may end after one step. Leave durations= out, or choose another family."
            )

    def add_coords(self) -> tuple[str, ...]:
        """Add the states and groups to the model on the context; return a parameter's dims."""
        model = pm.modelcontext(None)
        states = storable(self.states)
        model.add_coords({"state": states[: len(states) - self.n_ends], "next_state": states})
        if self.group is None or len(self.states) == 1:
            return ("state",)
        model.add_coord("group", storable(self.group.categories))
        return ("group", "state")

    def declare(
        self,
        timeline: Timeline,
        values: Mapping[Hashable, np.ndarray],
        known: np.ndarray | None,
        priors: Priors,
        log_odds: Any = None,
        random_effects: bool = False,
    ) -> Any:
        """Add the path ``z`` and its parameters to the model on the context.

        `random_effects` says whether the (T, N, N) `log_odds` hold any.
        """
        model, n_states = pm.modelcontext(None), len(self.states)
        dims, n_running = self.add_coords(), n_states - self.n_ends
        known = known_with_ends(known, timeline, self.states, self.n_ends)
        allowed, weights_prior = self.allowed[:n_running], TransitionWeights
        if self.n_ends:
            weights_prior = RunningWeights
        shared: dict[str, Any] = {"dims": ("time",), "known_states": known}
        if log_odds is not None:
            shared["log_odds"] = log_odds
        if len(timeline.lengths) > 1:
            shared["lengths"] = timeline.lengths
        if n_states == 1:
            return MarkovChain("z", initial=np.ones(1), transitions=np.ones((1, 1)), **shared)

        if self.group is not None:
            shared["group"] = _groups(self.group, values, timeline)
        if self.infers_states:
            sticky = self.durations == "geometric"
            shared["initial"], inferred = declare_hierarchy(priors, dims, sticky, self.typical_stay)
        elif isinstance(priors.given.get("initial"), str):
            priors.declared.append("initial")
            shared["initial"] = priors.given["initial"]
        elif n_running == 1 and "initial" not in priors.given:
            shared["initial"] = np.eye(n_states)[0]
        else:
            initial = priors.declare("initial", ("state",), pm.Dirichlet, a=np.ones(n_running))
            shared["initial"] = with_end_entries(initial, np.zeros(self.n_ends))

        def rows(name: str, prior: Callable, a: np.ndarray) -> Any:
            if self.infers_states:
                return inferred
            shape = (*(len(model.coords[dim]) for dim in dims), n_states)
            concentrations = np.broadcast_to(a, shape).astype(float)
            has_choice = (np.count_nonzero(a, axis=1) > 1).any()
            if self.group is not None and has_choice and name not in priors.given:
                centre = priors.declare(f"{name}_pooled", ("state", "next_state"), prior, a=1.0 * a)
                pooled = pooled_concentrations(name, priors, centre, allowed, a.trace() > 0)
                concentrations = pt.broadcast_to(pooled, shape)
            return priors.declare(name, (*dims, "next_state"), prior, a=concentrations)

        if self.durations == "geometric":
            a = allowed + n_states * np.eye(n_running, n_states)
            transitions = rows("transitions", pm.Dirichlet if a.all() else weights_prior, a)
            transitions = with_end_entries(transitions, np.eye(n_states)[n_running:])
            return MarkovChain("z", transitions=transitions, **shared)

        weights = rows("weights", weights_prior, allowed)
        if callable(self.durations):
            durations = self.durations()
        else:
            limits = self.min_duration, self.max_duration
            scales = prior_scales(self.typical_stay, *limits, n_running)
            durations = DURATIONS[self.durations](
                _DurationParameters(priors, *scales, self.group is not None, random_effects)
            )
        return SemiMarkovChain(
            "z",
            weights=with_end_entries(weights, np.zeros((self.n_ends, n_states))),
            durations=durations_of_all(durations, n_running, n_states),
            min_duration=self.min_duration,
            max_duration=self.max_duration,
            first_stay=self.first_stay,
            **shared,
        )


def default_first_stay(dynamics: Dynamics, given: Mapping[str, Any]) -> str:
    """A recording begins inside a stay, unless the chain runs to an end and so has a start."""
    if isinstance(given.get("initial"), str):
        return "ongoing"
    moves = dynamics.allowed
    if "weights" in given and len(moves) > 1 and not dynamics.n_ends:
        # The user's weights may close a state that `allowed` leaves open.
        with pm.Model(model=None):
            dims, priors = dynamics.add_coords(), Priors(given)
            priors.declare("initial", ("state",), pm.Dirichlet, a=np.ones(len(moves)))
            weights = priors.declare("weights", (*dims, "next_state"), TransitionWeights)
        moves = typical_value(weights) > 0
    return "ongoing" if moves.any(axis=-1).all() else "fresh"


def typical_stay(timeline: Timeline, cap: int | None) -> float:
    """Return the prior's mean stay. Long, so that an unused state is not visited in passing."""
    typical = float(np.clip(timeline.lengths.max() / 4, 50, 10_000))
    # Past a cap the data cannot tell one scale from another.
    return min(typical, cap / 2) if isinstance(cap, int | np.integer) and cap > 0 else typical


def _groups(group: Column, values: Mapping[Hashable, np.ndarray], timeline: Timeline) -> np.ndarray:
    """(T,) the number of each step's group, which no step may lack."""
    numbers = np.where(timeline.end_steps, np.roll(values[group.name], 1), values[group.name])
    if (absent := np.isnan(numbers)).any():
        raise ValueError(
            f"The group column {group.name!r} is missing at "
            f"{timeline.locate(int(absent.argmax()))}. Every step needs a group, so fill it in, "
            "adding rows for absent steps with reindex or asfreq."
        )
    return numbers.astype(np.int64)
