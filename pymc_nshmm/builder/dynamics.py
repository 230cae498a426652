"""The path of states, and the priors of how it starts, stays and moves."""

from collections.abc import Callable, Hashable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import pymc as pm

from pymc_nshmm.builder.priors import Priors
from pymc_nshmm.checks import check_first_stay
from pymc_nshmm.distributions import MarkovChain, SemiMarkovChain, TransitionWeights
from pymc_nshmm.distributions.typical import typical_value
from pymc_nshmm.spec.columns import Column
from pymc_nshmm.spec.timeline import Timeline, storable


def _length(parameter: Callable, name: str, typical: float) -> Any:
    """Declare a duration parameter that is measured in steps, with the prior mean `typical`."""
    # The density vanishes at 0: a state that always lasts one step only mops up the shape of noise.
    return parameter(name, pm.Gamma, alpha=3.0, beta=3 / typical)


# Each takes a function that declares one parameter per state, and the prior's mean stay.
DURATIONS: dict[str, Callable[[Callable, float], Any]] = {
    "weibull": lambda parameter, typical: pm.Weibull.dist(
        alpha=parameter("shape", pm.Gamma, alpha=4.0, beta=1.5),
        beta=_length(parameter, "scale", typical),
    ),
    "poisson": lambda parameter, typical: pm.Poisson.dist(_length(parameter, "rate", typical)),
    "negative_binomial": lambda parameter, typical: pm.NegativeBinomial.dist(
        mu=_length(parameter, "rate", typical),
        alpha=parameter("shape", pm.Gamma, alpha=2.0, beta=0.1),
    ),
    "lognormal": lambda parameter, typical: pm.LogNormal.dist(
        mu=parameter("mu", pm.Normal, mu=np.log(typical) / 2, sigma=2.5),
        sigma=parameter("sigma", pm.Gamma, alpha=2.0, beta=3.0),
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

    def add_coords(self) -> tuple[str, ...]:
        """Add the states and groups to the model on the context; return a parameter's dims."""
        model = pm.modelcontext(None)
        model.add_coords(dict.fromkeys(["state", "next_state"], storable(self.states)))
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
    ) -> Any:
        """Add the path ``z`` and its parameters to the model on the context."""
        model, n_states = pm.modelcontext(None), len(self.states)
        dims = self.add_coords()
        shared: dict[str, Any] = {"dims": ("time",), "known_states": known}
        if log_odds is not None:
            shared["log_odds"] = log_odds
        if len(timeline.lengths) > 1:
            shared["lengths"] = timeline.lengths
        if n_states == 1:
            return MarkovChain("z", initial=np.ones(1), transitions=np.ones((1, 1)), **shared)

        if self.group is not None:
            shared["group"] = _groups(self.group, values, timeline)
        if isinstance(priors.given.get("initial"), str):
            priors.declared.append("initial")
            shared["initial"] = priors.given["initial"]
        else:
            shared["initial"] = priors.declare(
                "initial", ("state",), pm.Dirichlet, a=np.ones(n_states)
            )

        def rows(name: str, prior: Callable, a: np.ndarray) -> Any:
            a = np.broadcast_to(a, (*(len(model.coords[dim]) for dim in dims), n_states))
            return priors.declare(name, (*dims, "next_state"), prior, a=a.astype(float))

        if self.durations == "geometric":
            a = self.allowed + n_states * np.eye(n_states)
            transitions = rows("transitions", pm.Dirichlet if a.all() else TransitionWeights, a)
            return MarkovChain("z", transitions=transitions, **shared)

        def parameter(key: str, prior: Callable, **arguments: Any) -> Any:
            return priors.declare(f"duration_{key}", dims, prior, **arguments)

        weights = rows("weights", TransitionWeights, self.allowed)
        if callable(self.durations):
            durations = self.durations()
        else:
            durations = DURATIONS[self.durations](parameter, self.typical_stay)
        return SemiMarkovChain(
            "z",
            weights=weights,
            durations=durations,
            max_duration=self.max_duration,
            first_stay=self.first_stay,
            **shared,
        )


def default_first_stay(dynamics: Dynamics, given: Mapping[str, Any]) -> str:
    """A recording begins inside a stay, unless the chain runs to an end and so has a start."""
    if isinstance(given.get("initial"), str):
        return "ongoing"
    moves = dynamics.allowed
    if "weights" in given and len(moves) > 1:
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
    if (absent := np.isnan(values[group.name])).any():
        raise ValueError(
            f"The group column {group.name!r} is missing at "
            f"{timeline.locate(int(absent.argmax()))}. Every step needs a group, so fill it in, "
            "adding rows for absent steps with reindex or asfreq."
        )
    return values[group.name].astype(np.int64)
