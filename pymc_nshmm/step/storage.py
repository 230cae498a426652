"""Say what sampling and storing a long path will cost, before any time is spent."""

import logging
from collections.abc import Sequence
from typing import Any

from pytensor.graph.traversal import ancestors

from pymc_nshmm.inference import require_room_to_sample
from pymc_nshmm.memory import readable, require_memory
from pymc_nshmm.spec.densities import with_data
from pymc_nshmm.spec.evaluate import evaluate
from pymc_nshmm.step.plan import Plan

logger = logging.getLogger("pymc.nshmm")

LONG_PATH = 20_000  # steps; the convergence check then takes ten seconds or more


def check_sweeps(plan: Plan, call: dict[str, Any], moves: Sequence[str]) -> None:
    """`call` holds the arguments of `pm.sample`."""
    local = "site" in moves or "segment" in moves
    require_room_to_sample(plan.chain.p, local, processes=min(call["cores"], call["chains"]))


def check_storage(plan: Plan, call: dict[str, Any]) -> None:
    """`call` holds the arguments of `pm.sample`."""
    model, path, chosen = plan.spec.model, plan.spec.path, call.get("var_names")
    names = [v.name for v in model.unobserved_value_vars] if chosen is None else chosen
    stores_path = path.name in names
    # Such as mu[z], or a whole series of readings of which PyMC imputes one.
    following = [v for v in model.unobserved_RVs if path in ancestors([v])]
    stored = [v for v in following if v.name in names]
    if call.get("trace") is not None or not stored:
        return
    per_draw = sum(value.nbytes for value in evaluate(with_data(stored, model), plan.example))
    tune = 1000 if call["tune"] is None else call["tune"]
    # PyMC allocates the tuning draws too, and then copies the others.
    needed = per_draw * call["chains"] * (tune + 2 * call["draws"])
    steps, listed = len(plan.example[path.name]), ", ".join(repr(v.name) for v in stored)
    job = f"Storing {listed} over {steps:,} steps in every draw"
    dropped = set(following) - set(model.free_RVs).intersection(plan.spec.dependents)
    wanted = [v.name for v in model.unobserved_RVs if v not in dropped]
    remedy = f"Keep only the rest, with pm.sample(var_names={wanted})."
    if stores_path and chosen is None:
        remedy = (
            "Write the model in ns.Model() in place of pm.Model(), which leaves the path out; or "
            f"keep only the rest, with pm.sample(var_names={wanted})."
        )
    remedy += " Every tool in pymc_nshmm works without the path, and sample_states(idata) draws it."
    require_memory(needed, job, remedy)
    if stores_path and steps >= LONG_PATH and call["compute_convergence_checks"]:
        logger.warning(
            f"{job} will take {readable(needed)}, and PyMC's convergence check will visit each "
            f"step, which can take longer than the sampling. {remedy}"
        )
