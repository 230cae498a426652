"""One model's simulated truths, and the quantities that are compared with their posteriors."""

import numpy as np
import pymc as pm

from calibration.models import Design
from pymc_nshmm.spec.evaluate import Values, compile_values
from pymc_nshmm.spec.model_spec import ModelSpec, read_model

REVEALED = slice(4, None, 9)  # the steps at which a model with `known_states` is told the truth
PATH_NAMES = ["stays", "longest stay", "first stay", "last stay", "commonest state's share"]
DESCRIBED = ["log-likelihood", "log-likelihood given path", *PATH_NAMES]


def _describe_path(path: np.ndarray) -> list[float]:
    edges = np.flatnonzero(np.diff(path, prepend=-1, append=-1))
    runs = np.diff(edges)
    return [len(runs), runs.max(), runs[0], runs[-1], np.bincount(path).max() / len(path)]


def describe(spec: ModelSpec, values: Values, copies: int) -> list[np.ndarray]:
    """The columns of `DESCRIBED`, with a row for each copy."""
    table, path = spec.log_emissions(values), values["z"]
    by_step = [spec.chain(values).step_log_likelihoods(table), table[np.arange(len(path)), path]]
    return [
        *(scores.reshape(copies, -1).sum(axis=1) for scores in by_step),
        np.array([_describe_path(part) for part in path.reshape(copies, -1)]),
    ]


class Study:
    """Of a model written by hand. Its short runs test the sweeps, and learn no glide."""

    tune, thinning, attempts = 60, 6, 1

    def __init__(self, design: Design) -> None:
        with pm.Model() as self.model:
            parameters = design.write(design.copies)
        self.copies, self.spec = design.copies, read_model(self.model)
        self.names = [*parameters, *DESCRIBED]
        self._parameters = compile_values(list(parameters.values()), self.model.free_RVs, jit=False)

    def simulate(self, number: int, seed: int) -> list[Values]:
        """Draws of every variable from the prior. Call it before any `observe`."""
        variables = self.model.basic_RVs
        draws = pm.draw(variables, max(number, 2), random_seed=seed, mode="FAST_COMPILE")
        return [
            {v.name: np.array(draw[k]) for v, draw in zip(variables, draws, strict=True)}
            for k in range(number)
        ]

    def observe(self, truth: Values) -> None:
        data = {f"{v.name}_data": truth[v.name] for v in self.model.observed_RVs}
        if "known" in self.model.named_vars:
            data["known"] = np.full(len(truth["z"]), -1)
            data["known"][REVEALED] = truth["z"][REVEALED]
        pm.set_data(data, model=self.model)

    def quantities(self, values: Values) -> np.ndarray:
        """(copies, len(names)), on the data last observed."""
        described = describe(self.spec, values, self.copies)
        return np.column_stack([*self._parameters(values), *described])
