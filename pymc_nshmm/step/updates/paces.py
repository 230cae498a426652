"""Update the units' paces, their sd and the parameters of the durations, given the path.

A pace is added to the log odds of every move of its unit. So each step of a path is a Bernoulli
trial, to leave or to stay, whose odds are those of the stay's age times exp(pace). The paces are
independent given the durations, and the states' durations given the paces.

A pace stretches a Weibull stay by about exp(-pace / shape). So the data hardly tell the mean pace
from the scales, or the paces' spread from the shapes, and a move follows each of those ridges
(Liu and Sabatti 2000; see `baselines`).
"""

from collections.abc import Callable

import numpy as np
from pytensor.graph.basic import Variable

from pymc_nshmm.inference import LOG_TABLE, WEIBULL, Parameters
from pymc_nshmm.inference.trials import Trials
from pymc_nshmm.randomness import Randomness
from pymc_nshmm.spec.dependence import value_parents
from pymc_nshmm.spec.evaluate import Values
from pymc_nshmm.spec.model_spec import ModelSpec
from pymc_nshmm.step.chain_term import ChainTerm
from pymc_nshmm.step.state import GibbsState
from pymc_nshmm.step.updates.population import GammaVariable, PopulationUpdate, children
from pymc_nshmm.step.updates.slices import slice_step

WIDTH_OF_LOGS, WIDTH_IN_SDS = 1.5, 4.0  # of the slice steps' first intervals
SHAPE, SCALE = range(2)  # the columns of a Weibull's parameters


def pace_places(term: ChainTerm) -> np.ndarray | None:
    """(T,) where each step's shift stands in its pool, if it is one shift on fresh stays."""
    index = term.index.get("log_odds")
    if index is None or term.example.ongoing or (index != index[:, :1, :1]).any():
        return None
    return index[:, 0, 0]


def pace_likelihoods(
    chain: Parameters, trials: Trials, places: np.ndarray, span: slice
) -> Callable[[np.ndarray], np.ndarray]:
    """The log-likelihood of each pace in a `span` of the pool, as a function of those paces."""
    hazards, size = trials.hazards(chain), span.stop - span.start
    owners = places[trials.steps] - span.start
    owners[(owners < 0) | (owners >= size)] = size

    def log_likelihoods(paces: np.ndarray) -> np.ndarray:
        terms = trials.log_probabilities(hazards, np.append(paces, 0.0)[owners])
        return np.bincount(owners, terms, size)[:size]

    return log_likelihoods


def draw_paces(
    log_likelihoods: Callable[[np.ndarray], np.ndarray],
    paces: np.ndarray,
    sd: float,
    rng: np.random.Generator,
) -> np.ndarray:
    """Move (U,) paces, whose prior is Normal(0, sd)."""
    width = WIDTH_IN_SDS * min(sd, 1.0)
    return slice_step(lambda x: log_likelihoods(x) - (x / sd) ** 2 / 2, paces, width, rng)


class PacesUpdate(PopulationUpdate):
    """Each variable moves given the others, and then together they follow two ridges.

    Attributes
    ----------
    durations : list of (GammaVariable, array)
        With each, the (G * N,) entry of it that each row of the durations has; E for none.
    weibull : dict
        Which of those are the `SHAPE` and the `SCALE` of Weibull stays, or None.
    """

    @staticmethod
    def applies(effects: Variable, term: ChainTerm, spec: ModelSpec) -> bool:
        """Whether the chain's `log_odds` are these effects and nothing else."""
        if children(effects, spec) != [spec.path] or pace_places(term) is None:
            return False
        roots = [source.root for source in term.pools["log_odds"].sources]
        return roots == [effects] and _roles(effects, term) == ["log_odds"]

    def __init__(
        self, effects: Variable, term: ChainTerm, spec: ModelSpec, example: Values
    ) -> None:
        super().__init__(effects, spec, example)
        self.term, self.places = term, term.index["log_odds"][:, 0, 0].copy()
        self.durations, self.weibull = [], dict.fromkeys([SHAPE, SCALE])
        is_weibull = (term.example.families[:, 0] == WEIBULL).all()
        for variable in spec.model.free_RVs:
            if children(variable, spec) == [spec.path] and _roles(variable, term) == ["duration"]:
                gamma = GammaVariable.find(variable, spec, example)
                owners = _owners(variable, term, example[variable.name].size)
                if gamma is not None and owners is not None:
                    self.durations.append((gamma, owners))
                    self.gammas.append(gamma)
                    self.variables.append(variable)
                    for column in self.weibull if is_weibull else ():
                        if _entries(variable, term)[:, column].max() >= 0:
                            self.weibull[column] = gamma

    def _chain(self, values: Values) -> Parameters:
        """Without its (T, N) shifts, which no hazard reads."""
        term, example = self.term, self.term.example
        role = "duration" if "duration" in term.pools else "table"
        weights = term.pick("weights", values) if example.markov else example.weights
        return example._replace(weights=weights, durations=term.pick(role, values))

    def redraw(self, values: Values, state: GibbsState, random: Randomness, overrelax: bool) -> int:
        trials, rng = Trials(state.chain, state.path, self.places), random.rng
        for gamma, owners in self.durations:
            if self.moves(gamma):
                self._redraw_durations(gamma, owners[trials.rows], trials, values, rng)
        if self.effects not in self.variables:
            self.redraw_sd(values, rng)
            return 0
        name = self.effects.name
        every = slice(0, self.n_units)
        log_likelihoods = pace_likelihoods(self._chain(values), trials, self.places, every)
        paces = draw_paces(log_likelihoods, values[name].ravel(), self.sds(values).item(), rng)
        values[name] = paces.reshape(values[name].shape)
        self.redraw_sd(values, rng)
        if self.moves(self.sd):
            self._spread(values, trials, rng)
        if self.moves(self.weibull[SCALE]) and self.weibull[SCALE] is not self.weibull[SHAPE]:
            self._hasten(values, trials, rng)
        return 0

    def _spread(self, values: Values, trials: Trials, rng: np.random.Generator) -> None:
        """Multiply the paces and their sd by one factor, and with them any Weibull shapes."""
        gammas = [each for each in (self.sd, self.weibull[SHAPE]) if each and self.moves(each)]
        start = {name: values[name] for name in [self.effects.name, *(x.name for x in gammas)]}

        def moved(step: float) -> tuple[Values, float]:
            return {name: x * np.exp(step) for name, x in start.items()}, self.n_units * step

        self._slide(values, moved, 4 / self.n_units**0.5, trials, rng)

    def _hasten(self, values: Values, trials: Trials, rng: np.random.Generator) -> None:
        """Raise all paces, and lengthen the Weibull scales so that the hazards hardly change."""
        gamma, owners = next(each for each in self.durations if each[0] is self.weibull[SCALE])
        scales, paces = values[gamma.name], values[self.effects.name]
        shapes = self._chain(values).durations[..., SHAPE].ravel()
        by_entry = np.zeros(scales.size + 1)
        by_entry[owners] = 1 / shapes
        slopes = by_entry[:-1].reshape(scales.shape)

        def moved(step: float) -> tuple[Values, float]:
            return {self.effects.name: paces + step, gamma.name: scales * np.exp(step * slopes)}, 0

        self._slide(values, moved, 4 * self.sds(values).item() / self.n_units**0.5, trials, rng)

    def _slide(
        self,
        values: Values,
        moved: Callable[[float], tuple[Values, float]],
        width: float,
        trials: Trials,
        rng: np.random.Generator,
    ) -> None:
        """A slice step along a group of moves. Each gives values and the paces' log Jacobian."""
        places = self.places[trials.steps]

        def log_density(step: np.ndarray) -> np.ndarray:
            new, jacobian = moved(step.item())
            new = values | new
            shifts = new[self.effects.name].take(places)
            path = trials.log_probabilities(trials.hazards(self._chain(new)), shifts).sum()
            return np.array([path + sum(self.log_density(new)) + jacobian])

        values |= moved(slice_step(log_density, np.zeros(1), width, rng).item())[0]

    def _redraw_durations(
        self,
        gamma: GammaVariable,
        owners: np.ndarray,
        trials: Trials,
        values: Values,
        rng: np.random.Generator,
    ) -> None:
        """Move one variable's entries, given the (K,) entry that each run of trials has."""
        value = values[gamma.name]
        shifts = values[self.effects.name].take(self.places[trials.steps])

        def log_densities(logs: np.ndarray) -> np.ndarray:
            chain = self._chain(values | {gamma.name: np.exp(logs).reshape(value.shape)})
            terms = trials.log_probabilities(trials.hazards(chain), shifts)
            return gamma.of_logs(logs, values) + np.bincount(owners, terms, logs.size)[: logs.size]

        logs = slice_step(log_densities, np.log(value).ravel(), WIDTH_OF_LOGS, rng)
        values[gamma.name] = np.exp(logs).reshape(value.shape)


def _roles(variable: Variable, term: ChainTerm) -> list[str]:
    """The roles in the chain that a variable enters."""
    roots = {role: [source.root for source in pool.sources] for role, pool in term.pools.items()}
    return [role for role in roots if variable in value_parents(roots[role])]


def _entries(variable: Variable, term: ChainTerm) -> np.ndarray:
    """(G * N, P) the entry of a variable that each parameter of the durations is, or -1."""
    (source,), index = term.pools["duration"].direct(variable), term.index["duration"]
    assert source is not None
    places = index.reshape(-1, index.shape[-1])
    return np.where(
        (places >= source.start) & (places < source.span.stop), places - source.start, -1
    )


def _owners(variable: Variable, term: ChainTerm, size: int) -> np.ndarray | None:
    """As in `PacesUpdate.durations`; None unless each row picks at most one of its entries."""
    source, *others = term.pools["duration"].direct(variable)
    if source is None or others or (term.example.families[:, 0] <= LOG_TABLE).any():
        return None
    entries = _entries(variable, term)
    return None if ((entries >= 0).sum(axis=1) > 1).any() else entries.max(axis=1) % (size + 1)
