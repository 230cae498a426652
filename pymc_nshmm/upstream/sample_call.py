"""The call of PyMC's sampling functions that is running.

PyMC tells a step method neither the model when it asks for its competence, nor which initial
values the user chose, nor what will be stored, nor which chain it runs. It tells a model nothing
of the predictive sampling for which it compiles. All this is worked out from the documented
arguments of the running call.
"""

import os
import warnings
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pymc as pm
from pymc.sampling.forward import sample_posterior_predictive, sample_prior_predictive
from pymc.sampling.mcmc import assign_step_methods, sample
from pytensor.graph.basic import Variable

from pymc_nshmm.upstream.changes import missing
from pymc_nshmm.upstream.frames import Arguments, code_of, running_call

# PyMC settles on the number of tuning draws only once it has built the steps.
DEFAULT_TUNE = 1000


@dataclass(frozen=True, eq=False)
class SampleCall:
    """The arguments of a call of `pm.sample`. It can be pickled, for the chains' processes.

    Attributes
    ----------
    draws, tune, chains, cores : int
        With the defaults filled in. `cores` is at most `chains`.
    initvals : dict, sequence of dicts or None
        As the user gave them: for all chains, or one for each.
    var_names : sequence of str or None
        The variables to store, if the user chose them.
    stores_in_memory : bool
        False if the user passed a trace backend.
    compute_convergence_checks, computes_log_prior : bool
        What PyMC will do with the draws.
    nuts : dict
        The options for NUTS, `target_accept` among them.
    shared_seed : SeedSequence
        For work that all chains share. It follows `random_seed`, and is no chain's own.
    """

    draws: int
    tune: int
    chains: int
    cores: int
    initvals: Any
    var_names: Sequence[str] | None
    stores_in_memory: bool
    compute_convergence_checks: bool
    computes_log_prior: bool
    nuts: dict[str, Any]
    shared_seed: np.random.SeedSequence
    _spawn_keys: tuple[tuple[int, ...], ...] = field(repr=False)
    # Python makes a new dict for the `**kwargs` of each call, so its identity is the call's.
    _kwargs: dict[str, Any] = field(repr=False)
    _process: int = field(repr=False, default_factory=os.getpid)

    def is_same_call(self, other: SampleCall | None) -> bool:
        """Whether both were read from one call, and not from two with equal arguments."""
        return other is not None and other._kwargs is self._kwargs

    def mark_nuts_options_used(self) -> None:
        """Take them from the call: PyMC refuses options for a sampler that it did not build."""
        self._kwargs.pop("nuts", None)

    def chain_of(self, rng: np.random.Generator) -> int:
        """The number of the chain whose generator is `rng`, or a parent of `rng`.

        A generator from elsewhere, as when a step is run by hand afterwards, counts as chain 0.
        """
        own = _seed_sequence(rng).spawn_key
        for chain, key in enumerate(self._spawn_keys):
            if own[: len(key)] == key:
                return chain
        if os.getpid() != self._process or self.is_same_call(running_sample_call()):
            error = missing("each chain's generator to be spawned from `random_seed`", "pymc")
            warnings.warn(f"Every chain takes the first one's `initvals`. {error}", stacklevel=2)
        return 0


def running_sample_call() -> SampleCall | None:
    """The innermost running call of `pm.sample`; None outside one.

    Raises `UpstreamChangedError` if PyMC no longer has one of the arguments.
    """
    call = running_call(sample)
    if call is None:
        return None
    chains, cores = call["chains"], call["cores"]
    if chains is None or cores is None:
        raise missing("`sample` to fill in the defaults of `chains` and `cores`", "pymc")
    seeds = _seed_sequence(np.random.default_rng(call["random_seed"]))
    keys = tuple((*seeds.spawn_key, seeds.n_children_spawned + k) for k in range(chains))
    return SampleCall(
        draws=call["draws"],
        tune=DEFAULT_TUNE if call["tune"] is None else call["tune"],
        chains=chains,
        cores=min(cores, chains),
        initvals=call["initvals"],
        var_names=call["var_names"],
        stores_in_memory=call["trace"] is None,
        compute_convergence_checks=call["compute_convergence_checks"],
        computes_log_prior=bool((call["idata_kwargs"] or {}).get("log_prior")),
        nuts=dict(call["kwargs"].get("nuts") or {}),
        shared_seed=np.random.SeedSequence(seeds.entropy, spawn_key=(*keys[0], 2**31)),
        _spawn_keys=keys,
        _kwargs=call["kwargs"],
    )


def model_being_assigned() -> pm.Model | None:
    """The model for whose variables PyMC is choosing samplers, or else the one on the context.

    PyMC asks about the variables of every model, ours or not, so this never raises.
    """
    call = running_call(assign_step_methods) or running_call(sample)
    return call.model if call else pm.Model.get_context(error_if_none=False)


def variables_with_a_step() -> set[Variable]:
    """The value variables of the steps that the user passed as ``step=``."""
    if call := running_call(sample):
        steps = call["step"] or []
    elif call := running_call(assign_step_methods):
        steps = call["provided_steps"]  # by now it has reused the name `step`
    else:
        steps = []
    if not isinstance(steps, Sequence):
        steps = [steps]
    return {variable for step in steps for variable in step.vars}


def running_posterior_predictive() -> Arguments | None:
    """The arguments of the running `pm.sample_posterior_predictive`; None outside one."""
    return running_call(sample_posterior_predictive)


def is_sampling_prior_predictive() -> bool:
    return running_call(sample_prior_predictive) is not None


def require_predictive_through_model() -> None:
    """Raise unless predictive sampling compiles with ``model.compile_fn``, which `Model` extends.

    It would otherwise draw paths from the prior, and say nothing.
    """
    compiler = getattr(pm.sampling.forward, "compile_forward_sampling_function", None)
    if compiler is None or "compile_fn" not in code_of(compiler).co_names:
        raise missing("predictive sampling that compiles through `Model.compile_fn`", "pymc")


def _seed_sequence(rng: np.random.Generator) -> Any:
    return rng.bit_generator.seed_seq
