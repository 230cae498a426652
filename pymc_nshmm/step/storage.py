"""Say what storing a long path will cost, before any time is spent."""

import logging
from typing import Any

import psutil

from pymc_nshmm.step.plan import Plan

logger = logging.getLogger("pymc.nshmm")

LONG_PATH = 20_000  # steps; the convergence check then takes longer than the sampling


def available_memory() -> int:
    available, process = psutil.virtual_memory().available, psutil.Process()
    if hasattr(psutil, "RLIMIT_AS") and (cap := process.rlimit(psutil.RLIMIT_AS)[0]) >= 0:
        available = min(available, cap - process.memory_info().vms)
    return available


def check_storage(plan: Plan, call: dict[str, Any]) -> None:
    """`call` holds the arguments of `pm.sample`."""
    reading = plan.reading
    path, names = reading.path, call.get("var_names")
    if call.get("trace") is not None or (names is not None and path.name not in names):
        return
    tune = 1000 if call["tune"] is None else call["tune"]
    # PyMC allocates the tuning draws too, and then copies the others.
    per_draw = sum(plan.example[v.name].nbytes for v in [path, *reading.missing])
    needed = per_draw * call["chains"] * (tune + 2 * call["draws"])
    wanted = [v.name for v in reading.independent if v in reading.model.free_RVs]
    steps = len(plan.example[path.name])
    remedy = (
        f"Leave it out with pm.sample(var_names={wanted}). Every tool in pymc_nshmm works without "
        "it, and sample_states(idata) draws paths afterwards for predictive sampling."
    )
    if needed > available_memory():
        raise MemoryError(
            f"Storing the {steps:,} steps of '{path.name}' in every draw needs {needed / 1e9:.1f} "
            f"GB, and {available_memory() / 1e9:.1f} GB are free. {remedy}"
        )
    if steps >= LONG_PATH and call["compute_convergence_checks"]:
        logger.warning(
            f"Storing the {steps:,} steps of '{path.name}' in every draw will take "
            f"{needed / 1e9:.1f} GB, and PyMC's convergence check will visit each step, which can "
            f"take longer than the sampling. {remedy}"
        )
