"""The chains that a tool may average over."""

from collections.abc import Callable
from typing import Any

import numpy as np
import xarray as xr

from pymc_nshmm.posterior.chains import ChainComparison, in_use
from pymc_nshmm.posterior.diagnosis import (
    are_stuck,
    findings,
    left_out,
    recorded_densities,
    warn_of,
)
from pymc_nshmm.posterior.in_use import IN_USE
from pymc_nshmm.posterior.meaning import MEANING
from pymc_nshmm.posterior.renumbering import renumber_chains
from pymc_nshmm.spec.data_key import fitted_to_present_data
from pymc_nshmm.spec.hierarchy import find_hierarchy
from pymc_nshmm.spec.model_spec import ModelSpec


def poolable(
    idata: Any, posterior: xr.Dataset, spec: ModelSpec, compare: Callable[[], ChainComparison]
) -> xr.Dataset:
    """The posterior in one numbering of the states, without chains that are far below the best.

    It warns of either change, and of whatever the sample stats say about the remaining chains.
    """
    chains, notes = posterior.get_index("chain"), []
    can_differ = len(chains) > 1 or spec.ordering is not None
    comparison = compare() if spec.holds_data and can_differ else None
    # Other data than were fitted show how states are numbered, but not which mode is best.
    densities: np.ndarray | None
    if comparison and fitted_to_present_data(idata, spec.model, spec.path) is not False:
        fitted, densities = True, comparison.log_densities
    else:
        fitted, densities = False, recorded_densities(idata, posterior)
    kept = np.ones(len(chains), bool) if densities is None else ~are_stuck(densities)
    # pm.sample has ordered the states already, and other data cannot check that.
    column = spec.ordering if fitted or MEANING not in posterior.attrs else None
    if find_hierarchy(spec.model) is not None:
        column = None  # unused states come last, whatever their mean
    # Where the number of states was inferred, every draw has been numbered alike.
    is_numbered = IN_USE in posterior.attrs
    if comparison and not is_numbered and (orders := _orders(comparison, kept, column, fitted)):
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
    warn_of(notes + findings(idata, posterior, spec))
    return posterior


def _orders(
    comparison: ChainComparison, kept: np.ndarray, column: np.ndarray | None, fitted: bool
) -> dict[int, list[int]]:
    """The chains' renumberings. Raise if the states cannot follow the `column` of `order_by`."""
    unchecked = column is not None and not fitted
    if unchecked and not in_use(comparison.probabilities[kept.argmax()]).all():
        raise ValueError(
            "The trace does not record that its states follow `order_by`, and these data do not "
            "show every state. Call idata = relabel(idata, model=...) with the model of the "
            "fitted data first."
        )
    orders, violation = comparison.alignment(column, kept)
    if violation:
        raise ValueError(violation)
    return orders
