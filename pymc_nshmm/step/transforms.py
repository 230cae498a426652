"""The transformed values that PyMC's point holds, for variables with exact updates."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import pymc as pm
from pymc.distributions.transforms import CholeskyCovTransform, log, logodds, simplex
from pytensor.graph.basic import Variable

from pymc_nshmm.distributions.transition_weights import WeightsTransform
from pymc_nshmm.kernels.conjugate.variates import centred_logs
from pymc_nshmm.spec.evaluate import Values


def _centred_logs(transform: Any, value: np.ndarray) -> np.ndarray:
    """(..., K) probabilities as the first K - 1 of their logs, less the mean of all K."""
    centred = np.empty((*value.shape[:-1], value.shape[-1] - 1))
    centred_logs(value.ravel(), value.shape[-1], centred.ravel())
    return centred


def _log_cholesky(transform: Any, value: np.ndarray) -> np.ndarray:
    """(..., p, p) matrices as packed Cholesky factors, with logs on the diagonal."""
    root, p = np.linalg.cholesky(value), value.shape[-1]
    root[..., range(p), range(p)] = np.log(root[..., range(p), range(p)])
    return np.ascontiguousarray(root[..., np.tri(p, dtype=bool)])


# PyMC's forward transforms in numpy: interpreting their graphs would cost more than a sweep.
FORWARD: dict[type, Callable[[Any, np.ndarray], np.ndarray]] = {
    type(None): lambda _, value: value.copy(),
    type(log): lambda _, value: np.asarray(np.log(value)),
    type(logodds): lambda _, value: np.asarray(np.log(value / (1 - value))),
    type(simplex): _centred_logs,
    WeightsTransform: lambda t, value: np.log(value.take(t.free) / value.take(t.reference)),
    CholeskyCovTransform: _log_cholesky,
}


class ForwardTransforms:
    """A fast form of `Transformed.to_point`, for variables whose transform is in `FORWARD`."""

    def __init__(self, variables: Sequence[Variable], model: pm.Model) -> None:
        self.entries = [
            (v.name, model.rvs_to_values[v].name, model.rvs_to_transforms[v]) for v in variables
        ]

    def to_point(self, values: Values) -> Values:
        return {key: FORWARD[type(how)](how, values[name]) for name, key, how in self.entries}

    def in_support(self, values: Values) -> bool:
        """Whether every variable is within its support, where its transform is finite."""
        # Weights are stored as ratios, which two negative entries would pass.
        weights = (values[name] for name, _, how in self.entries if type(how) is WeightsTransform)
        try:
            with np.errstate(all="ignore"):
                finite = all(np.isfinite(value).all() for value in self.to_point(values).values())
        except np.linalg.LinAlgError:
            return False
        return finite and all(rows.min() >= 0 for rows in weights)
