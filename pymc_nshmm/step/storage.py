"""Say what sampling and storing a long path will cost, before any time is spent."""

import logging
from collections.abc import Sequence

from pytensor.graph.traversal import ancestors

from pymc_nshmm.inference import require_room_to_sample
from pymc_nshmm.memory import readable, require_memory
from pymc_nshmm.spec.densities import with_observed_values
from pymc_nshmm.spec.evaluate import evaluate
from pymc_nshmm.step.moves import Move
from pymc_nshmm.step.target import Target
from pymc_nshmm.upstream.sample_call import SampleCall

logger = logging.getLogger("pymc.nshmm")

LONG_PATH = 20_000  # steps; the convergence check then takes ten seconds or more


def check_sweeps(target: Target, call: SampleCall, moves: Sequence[type[Move]]) -> None:
    """Raise MemoryError unless the chains that run at once have room for these moves."""
    whole_tables = any(move.needs_whole_tables for move in moves)
    require_room_to_sample(target.chain_term.example, whole_tables, processes=call.cores)


def check_storage(target: Target, call: SampleCall) -> None:
    """Raise MemoryError if the draws that follow the path will not fit; warn if they are slow."""
    model, path, chosen = target.spec.model, target.spec.path, call.var_names
    names = [v.name for v in model.unobserved_value_vars] if chosen is None else chosen
    stores_path = path.name in names
    # Such as mu[z], or a whole series of readings of which PyMC imputes one.
    following = [v for v in model.unobserved_RVs if path in ancestors([v])]
    stored = [v for v in following if v.name in names]
    if not call.stores_in_memory or not stored:
        return
    one_draw = evaluate(with_observed_values(stored, model), target.conjugacy.example)
    per_draw = sum(value.nbytes for value in one_draw)
    # PyMC allocates the tuning draws too, and then copies the others.
    needed = per_draw * call.chains * (call.tune + 2 * call.draws)
    steps, listed = target.n_steps, ", ".join(repr(v.name) for v in stored)
    job = f"Storing {listed} over {steps:,} steps in every draw"
    dropped = set(following) - set(model.free_RVs).intersection(target.spec.dependents)
    wanted = [v.name for v in model.unobserved_RVs if v not in dropped]
    remedy = f"Keep only the rest, with pm.sample(var_names={wanted})."
    if stores_path and chosen is None:
        remedy = (
            "Write the model in ns.Model() in place of pm.Model(), which leaves the path out; or "
            f"keep only the rest, with pm.sample(var_names={wanted})."
        )
    remedy += " Every tool in pymc_nshmm works without the path, and sample_states(idata) draws it."
    require_memory(needed, job, remedy)
    if stores_path and steps >= LONG_PATH and call.compute_convergence_checks:
        logger.warning(
            f"{job} will take {readable(needed)}, and PyMC's convergence check will visit each "
            f"step, which can take longer than the sampling. {remedy}"
        )
