"""A trace matched to its model: the draws to use, one at a time, and the user's labels."""

import json
from collections.abc import Generator, Hashable, Iterator
from contextlib import closing
from functools import cached_property
from itertools import islice
from time import monotonic
from typing import Any, Literal, NamedTuple

import numpy as np
import pandas as pd
import pymc as pm
import xarray as xr
from rich.console import Console
from rich.progress import Progress

from pymc_nshmm.checks import require_count
from pymc_nshmm.inference import NumericChain
from pymc_nshmm.posterior.angles import is_angle, wrapped
from pymc_nshmm.posterior.chains import DRAWS_PER_CHAIN, ChainComparison
from pymc_nshmm.posterior.coordinates import along, with_labels
from pymc_nshmm.posterior.in_use import IN_USE, are_in_use
from pymc_nshmm.posterior.meaning import MISMATCH, REMEDY, check_meaning, warn_of_extra_variables
from pymc_nshmm.posterior.new_subjects import NewSubjects
from pymc_nshmm.posterior.pooling import poolable
from pymc_nshmm.spec.data_key import (
    paths_fit_present_data,
    posterior_group,
)
from pymc_nshmm.spec.evaluate import Values, evaluate
from pymc_nshmm.spec.hierarchy import find_hierarchy
from pymc_nshmm.spec.model_spec import read_model
from pymc_nshmm.spec.timeline import Timeline

type MaxDraws = int | Literal["all"] | None

# By default a tool uses as many draws as keep draws times steps within this, but at least 40.
STEP_BUDGET, FEWEST_DRAWS = 10_000_000, 40
# Beyond this many steps it also uses at most a tenth, so as to cost less than sampling did.
LONG_SERIES = 10_000
# And at most this many where it only averages probabilities, whose Monte Carlo error is then below
# 0.025, or where draws are dear: with ids that the fit never saw, or with an HDP's unused states.
FEW_DRAWS = 400
SECONDS_BEFORE_BAR = 1.0


class Draw(NamedTuple):
    """The model at one posterior draw."""

    values: Values
    chain: NumericChain
    log_emissions: np.ndarray


class Fit:
    """Posterior draws, checked against a model and evenly thinned within each chain.

    A tool that pools the chains gets those that are not far below the best, in one numbering of
    the states, and a warning of anything that it should know of them. The random effects of ids
    that the fit never saw are drawn from their readings, and join each draw's values.

    Attributes
    ----------
    spec : ModelSpec
    whole : xarray.Dataset
        Every draw of the chains in use.
    posterior : xarray.Dataset
        The draws in use.
    shape : (int, int)
        Their chains, and draws per chain.
    group, lengths, known_states : ndarray
        The chain's (T,) groups, (S,) lengths of sequences, and known states: (T,) or empty.
    shown : ndarray
        (K,) the positions of the states that results show, rising. That is all N of them, unless
        the model infers their number. Chains and log emissions still have all N.
    """

    def __init__(
        self,
        idata: Any,
        model: pm.Model | None,
        max_draws: MaxDraws,
        progressbar: bool,
        pooled: bool = True,
        only_averages: bool = False,
    ) -> None:
        self.idata, self.whole, self.progressbar = idata, posterior_of(idata), progressbar
        self.spec = spec = read_model(model)
        self.model, self.path_name = spec.model, spec.path.name
        chain = spec.chain_inputs
        layout = [chain.group, chain.lengths, chain.known_states]
        self.group, self.lengths, self.known_states = evaluate(layout, {})
        self.n_steps, self.n_states = len(self.group), spec.n_states

        self._needed = spec.parameters
        check_meaning(idata, self.whole, spec)
        # `sample_states` stores new ids' effects beside its paths, and both are for one dataset.
        self._unfitted = spec.unfitted
        if self._unfitted and paths_fit_present_data(idata, self.model, spec.path):
            self._unfitted = [v for v in spec.unfitted if v.name not in self.whole]
        self.whole = self.whole.drop_vars([v.name for v in self._unfitted], errors="ignore")
        if pooled:
            self.whole = poolable(idata, self.whole, spec, self.compare_chains)
        hides = pooled and find_hierarchy(self.model) is not None
        self.shown = self._states_in_use() if hides else np.arange(self.n_states)
        total = self.whole.sizes["chain"] * self.whole.sizes["draw"]
        if max_draws is None:
            affordable = total // 10 if self.n_steps > LONG_SERIES else total
            if only_averages or self._unfitted or hides:
                affordable = min(affordable, FEW_DRAWS)
            max_draws = max(min(STEP_BUDGET // self.n_steps, affordable), FEWEST_DRAWS)
        self.thin(total if max_draws == "all" else max_draws)
        warn_of_extra_variables(self.whole, self.model)

    def compare_chains(self) -> ChainComparison:
        """Compare the chains on the model's data. This leaves only a few draws in use."""
        self.thin(DRAWS_PER_CHAIN * self.whole.sizes["chain"])
        self.load([variable for variable in self.spec.independent if variable.name in self.whole])
        return ChainComparison(self.spec, self.draws("Comparing chains"), self.shape)

    def _states_in_use(self) -> np.ndarray:
        """Those that `pm.sample` recorded, so that any data and any chains get the same ones."""
        if IN_USE in self.whole.attrs:
            return np.array(json.loads(self.whole.attrs[IN_USE]))
        self.thin(FEWEST_DRAWS)
        rng, draws = np.random.default_rng(0), self.draws("Finding the states in use")
        paths = (chain.sample_path(table, rng) for _, chain, table in draws)
        shares = np.array([np.bincount(x, minlength=self.n_states) / len(x) for x in paths])
        return np.flatnonzero(are_in_use((shares > 0).mean(axis=0), shares.mean(axis=0)))

    def thin(self, max_draws: Any) -> None:
        """Use at most this many draws, but one from every chain."""
        require_count(max_draws, "max_draws", 1)
        chains, draws = self.whole.sizes["chain"], self.whole.sizes["draw"]
        kept = int(np.clip(max_draws // chains, 1, draws))
        self.shape, self.size = (chains, kept), chains * kept
        middles = (2 * np.arange(kept) + 1) * draws // (2 * kept)
        self.picked = slice(None) if kept == draws else middles
        self.posterior = self.whole.isel(draw=self.picked)
        self._arrays: Values = {}
        self.load(self._needed)

    def load(self, variables: Any) -> None:
        """Include these free variables in each draw's values; the path is never included."""
        for variable in self.model.free_RVs:
            if variable in variables and variable not in [self.spec.path, *self._unfitted]:
                self._check(variable.name)
                draws = self.posterior[variable.name].transpose("chain", "draw", ...)
                array = draws.to_numpy()
                self._arrays[variable.name] = (
                    wrapped(array) if is_angle(variable, self.model) else array
                )

    @property
    def loaded(self) -> list[str]:
        """The names in each draw's values."""
        return list(dict.fromkeys([*self._arrays, *(v.name for v in self._unfitted)]))

    def values(self, task: str) -> Iterator[Values]:
        """Yield each draw's values, chain by chain, with a progress bar if that takes long."""
        if any(variable.name not in self._arrays for variable in self._unfitted):
            self._draw_unfitted()
        return self._loaded_values(task)

    def _draw_unfitted(self) -> None:
        """Add the effects of new ids to the draws in use. A fixed seed makes the tools agree."""
        rng = np.random.default_rng(0)
        drawn: list[Values] = []
        # Chain by chain, since each may number the states in its own way.
        with closing(self._loaded_values("Effects of new ids")) as fitted:
            for _ in range(self.shape[0]):
                drawn += self._new_subjects.draw(islice(fitted, self.shape[1]), rng)
        for variable in self._unfitted:
            effects = np.array([values[variable.name] for values in drawn])
            self._arrays[variable.name] = effects.reshape(*self.shape, *effects.shape[1:])

    @cached_property
    def _new_subjects(self) -> NewSubjects:
        return NewSubjects(self.spec)

    def _loaded_values(self, task: str) -> Generator[Values]:
        began = monotonic()
        console = Console(stderr=True)
        bar = Progress(console=console, transient=console.is_terminal or console.is_jupyter)
        job = bar.add_task(task, total=self.size)
        try:
            for place in np.ndindex(self.shape):
                yield {name: array[place] for name, array in self._arrays.items()}
                bar.advance(job)
                if self.progressbar and monotonic() - began > SECONDS_BEFORE_BAR:
                    bar.start()
        finally:
            if bar.live.is_started:
                bar.stop()

    def draws(self, task: str) -> Iterator[Draw]:
        """Yield each draw's chain and log emissions."""
        for values in self.values(task):
            yield Draw(values, self.spec.chain(values), self.spec.log_emissions(values))

    @cached_property
    def stored_paths(self) -> xr.DataArray | None:
        """(chain, draw, T) the trace's paths, if they are known to be for the model's data."""
        if not paths_fit_present_data(self.idata, self.model, self.spec.path):
            return None
        return self.whole[self.path_name].transpose("chain", "draw", ...)

    @property
    def readings_per_step(self) -> float:
        """The mean number of observed values that depend on a step's state."""
        observed = set(self.spec.dependents) & set(self.model.observed_RVs)
        readings = evaluate([self.model.rvs_to_values[variable] for variable in observed], {})
        return sum(array.size for array in readings) / self.n_steps

    @cached_property
    def timeline(self) -> Timeline:
        """The user's stamps and sequence ids."""
        return self.spec.timeline

    @property
    def states(self) -> pd.Index:
        """The names of the states."""
        return self.spec.state_names

    @property
    def shown_states(self) -> pd.Index:
        """The names of the `shown` states."""
        return self.states[self.shown]

    def among_shown(self, probabilities: np.ndarray) -> np.ndarray:
        """(..., N) probabilities of the states as (..., K), given that the state is a shown one."""
        if len(self.shown) == self.n_states:
            return probabilities
        kept = probabilities[..., self.shown]
        total = kept.sum(axis=-1, keepdims=True)
        return kept / np.where(total > 0, total, 1)

    def only_shown[Result: (xr.Dataset, pd.DataFrame)](self, result: Result) -> Result:
        """A result without the entries of the states that are not shown."""
        if len(self.shown) == self.n_states:
            return result
        if isinstance(result, pd.DataFrame):
            return result[result.index.get_level_values("state").isin(self.shown_states)]
        return result.isel(state=self.shown, next_state=self.shown, missing_dims="ignore")

    def state_numbers(self, states: Any, argument: str) -> np.ndarray:
        """Turn one state or several, by name or number, into numbers."""
        numbers = []
        several = pd.api.types.is_list_like(states) and not (
            isinstance(states, tuple) and states in self.states
        )
        for state in states if several else [states]:
            if state in self.states:
                numbers.append(self.states.get_loc(state))
            elif isinstance(state, int | np.integer) and 0 <= state < self.n_states:
                numbers.append(state)
            else:
                raise ValueError(
                    f"`{argument}` names the state {state!r}, but the model's states are "
                    f"{self.states.tolist()}. Give one of those, or its position."
                )
        return np.array(numbers, np.int64)

    def sequence_number(self, sequence: Any) -> int:
        """The position of the sequence with this id."""
        ids = [] if self.timeline.ids is None else self.timeline.ids.tolist()
        if sequence not in ids:
            raise ValueError(f"`sequence` must be one of the model's ids, {ids}, not {sequence!r}.")
        return ids.index(sequence)

    def over_time(self, data: np.ndarray, name: Hashable, **others: Any) -> xr.DataArray:
        """Label an array whose first axis is time and whose others have these coordinates.

        The step in which a sequence ends is left out, since it comes after the user's rows.
        """
        kept = np.flatnonzero(~self.timeline.end_steps) if self.timeline.ends else slice(None)
        labels = {"time": self.timeline.index[kept], **others}
        labelled = with_labels(xr.DataArray(data[kept], dims=list(labels), name=name), labels)
        if self.timeline.ids is not None:
            own = np.arange(len(self.lengths)).repeat(self.lengths)[kept]
            labelled = labelled.assign_coords(sequence=along("time", self.timeline.ids, own))
        if self.timeline.index.name not in (None, "time"):
            labelled["time"].attrs["long_name"] = str(self.timeline.index.name)
        return labelled

    @cached_property
    def _shapes(self) -> dict[str, tuple[int, ...]]:
        return {name: value.shape for name, value in self.spec.placeholder_values().items()}

    def _check(self, name: str) -> None:
        """Raise unless the posterior has finite draws of this variable, of its shape and labels."""
        if name not in self.posterior:
            raise ValueError(
                f"{MISMATCH} its posterior has no '{name}', only {list(self.posterior.data_vars)}. "
                f"{REMEDY} If you gave pm.sample `var_names`, include '{name}'."
            )
        draws = self.posterior[name].transpose("chain", "draw", ...)
        if draws.shape[2:] != self._shapes[name]:
            raise ValueError(
                f"{MISMATCH} '{name}' has shape {draws.shape[2:]} there and {self._shapes[name]} "
                f"here. {REMEDY} A variable with one value per step or per sequence does not "
                "carry over to new data."
            )
        if not np.isfinite(draws).all():
            raise ValueError(f"The trace has draws of '{name}' that are not finite. Drop them.")
        for dim in self.model.named_vars_to_dims.get(name, ()):
            if dim in draws.indexes and self.model.coords.get(dim) is not None:
                then, now = draws.indexes[dim], self.spec.labels([dim], draws.sizes[dim])
                if then.inferred_type == now.inferred_type == "string" and list(then) != list(now):
                    raise ValueError(
                        f"{MISMATCH} the dim '{dim}' of '{name}' is {then.tolist()} there and "
                        f"{now.tolist()} here. {REMEDY}"
                    )


def interval(prob: float) -> tuple[float, float]:
    """The quantiles that bound an equal-tailed interval."""
    if not 0 < prob < 1:
        raise ValueError(f"`prob` must lie between 0 and 1, such as 0.9, but is {prob!r}.")
    return (1 - prob) / 2, (1 + prob) / 2


def posterior_of(idata: Any) -> xr.Dataset:
    """The posterior group of a trace, which must have chains and draws."""
    posterior = posterior_group(idata)
    if posterior is None or not (posterior.sizes.get("chain") and posterior.sizes.get("draw")):
        raise ValueError(
            "`idata` must be what pm.sample returned: a trace whose posterior has the dims "
            "'chain' and 'draw'. To keep one chain, select it with a list, as in sel(chain=[0])."
        )
    return posterior
