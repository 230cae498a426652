"""Complete the trace that ``pm.sample`` returns, and say what is wrong with it."""

import logging
from typing import Any

import arviz as az
import numpy as np
import pymc as pm
import xarray as xr
from pymc.initial_point import convert_str_to_rv_dict

from pymc_nshmm.builder.naming import confusable_states
from pymc_nshmm.calls.arguments import model_and_path
from pymc_nshmm.posterior.angles import unwrapped
from pymc_nshmm.posterior.components import with_matched_components
from pymc_nshmm.posterior.diagnosis import (
    FEWEST_TO_BATCH,
    density_attribute,
    findings,
    moved_chains,
    visited_modes,
    warn_of,
)
from pymc_nshmm.posterior.fit import Fit
from pymc_nshmm.posterior.inferred_labels import label_inferred_states
from pymc_nshmm.posterior.meaning import DISORDERED, attributes
from pymc_nshmm.posterior.renumbering import renumber_chains
from pymc_nshmm.spec.hierarchy import find_hierarchy
from pymc_nshmm.spec.model_spec import ModelSpec, joint_model
from pymc_nshmm.spec.symmetry import Symmetry
from pymc_nshmm.upstream.frames import Arguments

logger = logging.getLogger("pymc.nshmm")


def finish_trace(call: Arguments, idata: Any) -> None:
    """Finish what ``pm.sample`` returned, in place, and log what is wrong with it."""
    found = model_and_path(call)
    if not found or not isinstance(idata, xr.DataTree) or "posterior" not in idata.children:
        return
    try:
        notes = _finish(call, idata, found[0], ModelSpec(joint_model(found[0]), found[1]))
    except (Exception, KeyboardInterrupt) as error:  # raising here would cost the user the draws
        warn_of([f"pymc_nshmm could not finish checking and labelling the trace: {error!r}"])
        return
    if not call["quiet"]:
        for note in notes:
            logger.warning(note)


def _finish(call: Arguments, idata: xr.DataTree, model: pm.Model, spec: ModelSpec) -> list[str]:
    """Record the trace's meaning, align its chains and unwrap its angles; return the notes."""
    if "lp_dim_0" in getattr(idata.get("sample_stats"), "dims", ()):  # one copy per NUTS step
        idata["sample_stats"] = idata["sample_stats"].to_dataset().isel(lp_dim_0=-1, drop=True)
    posterior = idata["posterior"].to_dataset()
    idata["posterior"].attrs |= attributes(spec, posterior) | density_attribute(idata, posterior)
    # The Gibbs step numbers its chains alike by itself. Initial values per chain are a choice.
    unaligned = model.root is not spec.model and not isinstance(call["initvals"], list | tuple)
    complete = all(variable.name in posterior for variable in spec.parameters)
    if find_hierarchy(spec.model) is not None:
        label_inferred_states(idata, model)
    elif complete and (unaligned or spec.ordering is not None):
        _renumber(idata, model)
    posterior = with_matched_components(idata["posterior"].to_dataset(), spec)
    idata["posterior"] = posterior = unwrapped(posterior, spec)
    if (moved := moved_chains(idata, posterior)) and not call["quiet"]:
        logger.info(moved)
    notes = findings(idata, posterior, spec)
    if rivals := visited_modes(idata, posterior):
        notes.append(rivals)
    if not spec.choices_are_complete:
        notes += _arbitrary_names(spec, call["initvals"])
    if call["compute_convergence_checks"]:
        notes += _hidden_r_hat(posterior, model, spec)
    return notes


def _renumber(idata: xr.DataTree, model: pm.Model) -> None:
    """Number every chain's states alike, and by `order_by`. Each chain stays a valid one."""
    fit = Fit(idata, model, 1, False, pooled=False)
    orders, violation = fit.compare_chains().alignment(fit.spec.ordering)
    for group in {"posterior", "warmup_posterior"}.intersection(idata.children):
        idata[group] = renumber_chains(idata[group].to_dataset(), fit.spec, orders)
    if len({tuple(orders.get(chain, ())) for chain in range(fit.shape[0])}) > 1:
        logger.info("Renumbered the states alike in all chains, after any check of R-hat above.")
    if violation:
        idata["posterior"].attrs[DISORDERED] = violation
        warn_of([violation])


def _arbitrary_names(spec: ModelSpec, initvals: Any) -> list[str]:
    """A note if the states have names that neither the model nor `initvals` ties to them."""
    names, model = spec.state_names, spec.model
    if names.inferred_type != "string":
        return []
    symmetry = Symmetry(spec)
    started = [v for v, value in model.rvs_to_initial_values.items() if value is not None]
    for given in initvals if isinstance(initvals, list | tuple) else [initvals]:
        started += convert_str_to_rv_dict(model, given or {})
    if any(v is spec.path or symmetry.axes.get(v.name) for v in started):
        return []
    if not (confused := confusable_states(np.ones(len(names), bool), symmetry.holds)):
        return []
    *others, last = map(repr, names[confused])
    return [
        f"Nothing in the model tells the states {', '.join(others)} and {last} apart, so each name "
        "may be on the other's state. Give them different priors, an ordered transform, "
        "`known_states` or `initvals`."
    ]


def _hidden_r_hat(posterior: xr.Dataset, model: pm.Model, spec: ModelSpec) -> list[str]:
    """A note of high R-hats, if the first variable is constant and so PyMC could not see them.

    PyMC takes Python's max of the R-hats, which is NaN if the first is. The weights of two states
    are constant, for one.
    """
    stored = [variable.name for variable in model.free_RVs if variable.name in posterior]
    parameters = [name for name in stored if name != spec.path.name]
    if posterior.sizes["chain"] < 2 or posterior.sizes["draw"] < FEWEST_TO_BATCH or not parameters:
        return []
    first = posterior[stored[0]]
    if (first != first.isel(chain=0, draw=0)).any():
        return []
    with np.errstate(invalid="ignore", divide="ignore"):
        r_hat = az.rhat(posterior[parameters])
    high = {name: float(r_hat[name].max()) for name in parameters if (r_hat[name] > 1.01).any()}
    if not high:
        return []
    return [
        "The rhat statistic is larger than 1.01 for "
        f"{', '.join(f'{name} ({value:.2f})' for name, value in high.items())}, so the chains "
        "have not converged. Sample for longer, or look for a parameter that the data leave open."
    ]
