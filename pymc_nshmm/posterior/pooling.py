"""The chains that a tool may average over."""

from collections.abc import Callable
from typing import Any

import numpy as np
import xarray as xr

from pymc_nshmm.posterior.chains import Survey, in_use
from pymc_nshmm.posterior.diagnosis import (
    far_below,
    findings,
    left_out,
    recorded_densities,
    warn_of,
)
from pymc_nshmm.posterior.meaning import MEANING
from pymc_nshmm.posterior.renumbering import renumber_chains
from pymc_nshmm.spec.data_key import fitted_to_present_data
from pymc_nshmm.spec.model_spec import ModelSpec


def poolable(
    idata: Any, posterior: xr.Dataset, spec: ModelSpec, take_survey: Callable[[], Survey]
) -> xr.Dataset:
    """The posterior in one numbering of the states, without chains that are far below the best.

    It warns of either change, and of whatever the sample stats say about the remaining chains.
    """
    chains, notes = posterior.get_index("chain"), []
    survey = take_survey() if len(chains) > 1 or spec.ordering is not None else None
    # Other data than were fitted show how states are numbered, but not which mode is best.
    fitted = survey and fitted_to_present_data(idata, spec.model, spec.path) is not False
    densities = survey.log_densities if survey and fitted else recorded_densities(idata, posterior)
    kept = np.ones(len(chains), bool) if densities is None else ~far_below(densities)
    # pm.sample has ordered the states already, and other data cannot check that.
    column = spec.ordering if fitted or MEANING not in posterior.attrs else None
    if survey and (orders := _orders(survey, kept, column, bool(fitted))):
        derived = [variable.name for variable in spec.model.deterministics]
        posterior = renumber_chains(posterior.drop_vars(derived, errors="ignore"), spec, orders)
        if kept[list(orders)].any():
            notes.append(
                "The chains number the states differently, or not as `order_by` does, so they "
                "were renumbered for this result. Call relabel(idata) to renumber the trace."
            )
    if densities is not None and not kept.all():
        posterior = posterior.isel(chain=kept)
        notes.append(left_out(chains, densities))
    warn_of(notes + findings(idata, posterior, spec.structure.cap))
    return posterior


def _orders(
    survey: Survey, kept: np.ndarray, column: np.ndarray | None, fitted: bool
) -> dict[int, list[int]]:
    """`Survey.orders`, unless the states cannot be made to follow the `column` of `order_by`."""
    if column is None:
        return survey.orders(kept, None)
    if not fitted and not in_use(survey.probabilities[kept.argmax()]).all():
        raise ValueError(
            "The trace does not record that its states follow `order_by`, and these data do not "
            "show every state. Call idata = relabel(idata, model=...) with the model of the "
            "fitted data first."
        )
    orders = survey.orders(kept, column)
    if violation := survey.order_violation(kept, orders):
        raise ValueError(violation)
    return orders
