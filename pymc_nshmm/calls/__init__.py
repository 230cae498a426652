"""What happens when PyMC's and ArviZ's functions are called on a model with a hidden path.

On any other model they are left alone.
"""

import re
import warnings
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress

import arviz as az
import numpy as np
from pymc.exceptions import ImplicitFreezeWarning

from pymc_nshmm.calls import finish, refusals
from pymc_nshmm.calls.arguments import model_and_path
from pymc_nshmm.posterior.inferred_labels import label_inferred_states
from pymc_nshmm.posterior.meaning import VERSION
from pymc_nshmm.spec.data_key import posterior_group
from pymc_nshmm.spec.model_spec import joint_model
from pymc_nshmm.upstream.frames import Arguments
from pymc_nshmm.upstream.hooks import after, before, during

ARVIZ_PANELS, PANELS = 40, 400


def watch_pymc() -> None:
    """Start watching. This cannot wait for a model: ArviZ may be handed a trace from a file."""
    # By the module that defines it, since test suites replace `pm.sample` with a mock.
    before("pymc.sampling.mcmc.sample", refusals.check_sample)
    after("pymc.sampling.mcmc.sample", finish.finish_trace)
    before("pymc.sample_prior_predictive", refusals.check_prior_predictive)
    during("pymc.sample_posterior_predictive", _posterior_predictive)
    before("pymc.compute_log_likelihood", refusals.check_log_likelihood)
    before("pymc.stats.compute_log_prior", refusals.check_log_prior)
    before("pymc.compute_deterministics", refusals.check_deterministics)
    during("pymc.stats.convergence.run_convergence_checks", _convergence_checks)
    for function in ("arviz.summary", "arviz.rhat"):
        during(function, lambda call: _constant_entries(_on_our_trace(call)))
    for function in ("arviz.plot_trace", "arviz.plot_trace_dist"):
        during(function, lambda call: _room_for_panels(_on_our_trace(call)))


@contextmanager
def _posterior_predictive(call: Arguments) -> Iterator[None]:
    """Check the call, and then silence the two warnings of PyMC's that the check answers."""
    if not (found := model_and_path(call)):
        yield
        return
    refusals.check_posterior_predictive(call)
    model, path = found
    with warnings.catch_warnings():
        if not joint_model(model).potentials:
            warnings.filterwarnings("ignore", "The effect of Potentials")
        only_path = f".*resampled: '{re.escape(path.name)}' \\(upstream Data[^;]*\\)\\. To"
        warnings.filterwarnings("ignore", only_path, ImplicitFreezeWarning)
        yield


def _convergence_checks(call: Arguments) -> AbstractContextManager:
    """Number inferred states alike in all chains first, lest R-hat compare different ones."""
    if found := model_and_path(call):
        # Raising would cost the user the draws. `finish_trace` tries again, and reports a failure.
        with suppress(Exception):
            label_inferred_states(call["idata"], found[0])
    return _constant_entries(found is not None)


def _on_our_trace(call: Arguments) -> bool:
    return VERSION in getattr(posterior_group(call.first), "attrs", ())


def _room_for_panels(wanted: bool) -> AbstractContextManager:
    """Three states of three channels already have more parameters than ArviZ plots by default."""
    unchanged = az.rcParams["plot.max_subplots"] == ARVIZ_PANELS
    return az.rc_context({"plot.max_subplots": PANELS}) if wanted and unchanged else nullcontext()


def _constant_entries(expected: bool) -> AbstractContextManager:
    """R-hat is 0 / 0 for a zero weight or a certain state, which is no cause for a warning."""
    return np.errstate(invalid="ignore", divide="ignore") if expected else nullcontext()
