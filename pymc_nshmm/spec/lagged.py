"""Recognise an autoregression that was written by hand, with its lags as data."""

import numpy as np
import pymc as pm
from pytensor.graph.basic import Variable
from pytensor.graph.traversal import ancestors
from pytensor.tensor import TensorConstant
from pytensor.tensor.sharedvar import TensorSharedVariable

from pymc_nshmm.distributions.chain_rv import ChainRV, chain_inputs
from pymc_nshmm.spec.dependence import parents
from pymc_nshmm.spec.evaluate import evaluate

# In fewer readings, or fewer distinct ones, two series may match by chance.
FEWEST_READINGS, FEWEST_VALUES = 12, 4
LONGEST_LAG = 3


def reads_own_past(variable: Variable, model: pm.Model) -> bool:
    """Whether an observed variable's parameters use data that are its readings of earlier steps.

    The data may be centred and scaled, and may begin some steps before the readings do. They may
    also reach the variable through the `log_odds` of its path.
    """
    (readings,) = evaluate([model.rvs_to_values[variable]], {})
    if readings.ndim == 0 or len(readings) < FEWEST_READINGS:
        return False
    series = readings.reshape(len(readings), -1)[:, 0].astype(float)
    changes = np.diff(series)
    if len(np.unique(changes)) < FEWEST_VALUES:
        return False
    paths = [v for v in parents(variable, model) if isinstance(v.owner.op, ChainRV)]
    shifts = [chain_inputs(path).log_odds for path in paths]
    for leaf in ancestors([*variable.owner.inputs, *shifts], blockers=model.basic_RVs):
        if isinstance(leaf, TensorConstant | TensorSharedVariable) and leaf.ndim:
            (data,) = evaluate([leaf], {})
            if 0 <= len(data) - len(series) <= LONGEST_LAG and data.size:
                columns = np.diff(data.reshape(len(data), -1).astype(float), axis=0).T
                if any(_is_shifted(column, changes) for column in columns):
                    return True
    return False


def _is_shifted(column: np.ndarray, changes: np.ndarray) -> bool:
    """Whether the readings' `changes` recur in a column of changes from one of its first rows.

    Both are vectors of first differences. Up to scale is enough, so the test is a correlation of 1.
    """
    shared = len(changes) - LONGEST_LAG
    windows = [column[lag : lag + shared] for lag in range(1, LONGEST_LAG + 1)]
    with np.errstate(invalid="ignore", divide="ignore"):
        return bool((np.abs(np.corrcoef(changes[:shared], windows)[0, 1:]) > 1 - 1e-9).any())
