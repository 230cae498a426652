"""The model at new steps, under D draws: the density of readings and the shifts of moves."""

from collections.abc import Sequence
from operator import itemgetter
from typing import Any, NamedTuple

import numpy as np

from pymc_nshmm.builder.recipe import built_from
from pymc_nshmm.inference import ChainDraws
from pymc_nshmm.posterior.live.densities import NUMBERS_AT_ONCE, ReadingDensity, Readings
from pymc_nshmm.posterior.live.effects import Effects
from pymc_nshmm.spec.emissions.emission import Ahead, Emission
from pymc_nshmm.spec.evaluate import Values
from pymc_nshmm.spec.inputs import Rows
from pymc_nshmm.spec.model_spec import ModelSpec

MOST_ROWS = 256  # at a time
SWITCHING = -1  # among the keys of random effects, which are otherwise positions of emissions

type ByPart = dict[int, np.ndarray]


class Step(NamedTuple):
    """All that the model needs of one step of one unit."""

    readings: tuple[np.ndarray, ...]  # (C,) for each emission
    histories: tuple[np.ndarray, ...]  # (lags, C) for each
    covariates: dict[Any, Any]  # encoded
    group: int


class StepModel:
    """What is the same for every unit of a feed.

    Attributes
    ----------
    chains : ChainDraws
    densities : list of ReadingDensity
    effects : dict of int to Effects
        By the position of their emission, or SWITCHING. Arguments of this name hold S units'
        values of them, each (S, Q, D); the units' rows then come in turn.
    rows_at_once : int
    """

    def __init__(
        self, spec: ModelSpec, emissions: list[Emission], draws: list[Values], chains: ChainDraws
    ) -> None:
        self.spec, self.draws, self.chains = spec, draws, chains
        self.densities = [ReadingDensity(emission, draws) for emission in emissions]
        self.effects = _effects_in(spec, draws)
        self._of_readings, self._n_running = spec.inputs.of_readings, spec.n_running
        sizes = [
            spec.n_states,
            *(len(e.channels) * max(len(e.channels) * e.lags, 1) for e in emissions),
        ]
        per_row = len(draws) * spec.n_states * max(sizes)
        self.rows_at_once = int(np.clip(NUMBERS_AT_ONCE // per_row, 1, MOST_ROWS))

    def readings(self, k: int, steps: Sequence[Step], sequences: np.ndarray | None) -> Readings:
        """Emission k at steps that have the same covariates; `sequences` is as in `Ahead`."""
        values = np.array([step.readings[k] for step in steps])
        history = np.array([step.histories[k] for step in steps])
        covariates = stacked([step.covariates for step in steps], self._of_readings)
        return Readings(values, history, Ahead(sequences, len(steps), covariates))

    def log_emissions(
        self, steps: Sequence[Step], sequences: np.ndarray | None, effects: ByPart
    ) -> np.ndarray:
        """(R, N, D) the log density of each step's readings."""
        table = None
        for k, density in enumerate(self.densities):
            rows = self.readings(k, steps, sequences)
            terms = density(rows, self.shift(k, rows.ahead, effects))
            table = terms if table is None else table + terms
        return self.while_running(np.asarray(table))

    def while_running(self, table: np.ndarray) -> np.ndarray:
        """Rule out, in (R, N, D) log emissions, the states in which a unit sends no rows."""
        table[:, self._n_running :] = -np.inf
        return table

    def log_odds(self, ahead: Ahead, effects: ByPart) -> np.ndarray | None:
        """(R, D, N, N) the shifts of the moves into these steps; None if the chain has none."""
        if self.spec.switching is None:
            return None
        names = self.spec.inputs.of_switching
        ahead = ahead._replace(covariates={k: x for k, x in ahead.covariates.items() if k in names})
        shifts = self.spec.switching.log_odds(self.draws, ahead).swapaxes(0, 1)
        own = self.shift(SWITCHING, ahead, effects)
        return shifts if own is None else shifts + np.moveaxis(own, -1, 1)

    def shift(self, part: int, ahead: Ahead, effects: ByPart) -> np.ndarray | None:
        """(R or 1, N, ..., D) what the units' own effects add to one part; None if nothing."""
        return self.effects[part].shift(ahead, effects[part]) if part in effects else None


def stacked(rows: Sequence[dict[Any, Any]], names: Sequence[Any]) -> Rows:
    """Those of these covariates that the rows have, as columns; NaN where only some do."""
    present = [name for name in names if any(name in row for row in rows)]
    return {name: np.array([row.get(name, np.nan) for row in rows]) for name in present}


def _effects_in(spec: ModelSpec, draws: list[Values]) -> dict[int, Effects]:
    """The parts of the model that have random effects."""
    if (built := built_from(spec.model)) is None:
        return {}
    shifted = enumerate(likelihood.covariates for likelihood in built.recipe.likelihoods)
    parts: dict[int, Any] = {k: (each.predictors, each.combined) for k, each in shifted if each}
    if built.recipe.switching is not None:
        parts[SWITCHING] = [built.recipe.switching], itemgetter(0)
    return {
        part: Effects(predictors, combined, spec.model, draws)
        for part, (predictors, combined) in parts.items()
        if any(predictor.design.formula.ids for predictor in predictors)
    }
