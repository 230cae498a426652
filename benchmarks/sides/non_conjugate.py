"""A real model under plain `pm.sample`, or under nutpie with the path summed out."""

from pathlib import Path
from time import perf_counter

import arviz as az
import numpy as np
import pymc as pm

import pymc_nshmm as ns
from benchmarks.real_models import MODELS
from benchmarks.sides.any_pymc import QUIET


def diagnostics(idata, model):
    """The worst R-hat and bulk ESS of the parameters that vary, and the divergences."""
    names = [variable.name for variable in model.free_RVs if variable.name != "z"]
    draws = idata.posterior.to_dataset()[names]
    varies = (draws.std(("chain", "draw")) > 0).to_stacked_array("entry", [])

    def of_each(statistic):
        return statistic(draws).to_stacked_array("entry", [])[varies].to_numpy()

    with np.errstate(invalid="ignore", divide="ignore"):
        return {
            "rhat": of_each(az.rhat).max(),
            "ess": of_each(az.ess).min(),
            "divergences": np.sum(idata.sample_stats.get("diverging", 0)).item(),
        }


def _timed(model, sample):
    start = perf_counter()
    idata = sample(chains=2, cores=1, compute_convergence_checks=False, **QUIET)
    seconds = {"whole": perf_counter() - start, "sampling": idata.posterior.attrs["sampling_time"]}
    last = {v.name: idata.posterior[v.name].values[0, -1] for v in model.free_RVs if v.name != "z"}
    return seconds | diagnostics(idata, model) | {"last": last}


def default(name, folder, draws):
    model = MODELS[name](Path(folder))
    return _timed(model, lambda **options: pm.sample(draws, model=model, **_tune(draws) | options))


def nutpie(name, folder, draws, start):
    """It has no search, so it starts at one of our draws."""
    model = MODELS[name](Path(folder))
    initvals = {name: np.array(value) for name, value in start.items()}
    settings = {"nuts_sampler": "nutpie", "initvals": initvals} | _tune(draws)
    return _timed(
        model, lambda **options: pm.sample(draws, model=ns.marginalize(model), **settings | options)
    )


def _tune(draws):
    """Each sampler's own default, but for a short run."""
    return {"tune": draws} if draws < 1000 else {}
