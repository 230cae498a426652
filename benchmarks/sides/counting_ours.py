"""pymc-nshmm with `n_states="auto"`, until one default chain has the true count."""

from contextlib import suppress
from time import process_time

import pymc as pm

import pymc_nshmm as ns
from benchmarks.unknown_states import MAX_STATES, SETTLED, has_settled, simulate


def _run(case, seconds):
    readings, counts, stamps = simulate(*case)[0], [], []
    n_states, seed = case[:2]
    start = process_time()

    def watch(trace, draw):
        counts.append(int(draw.stats[0]["n_states"]))
        stamps.append(process_time() - start)
        if has_settled(counts, n_states) or stamps[-1] > seconds:
            raise TimeoutError

    model = ns.build_model(readings, "auto", max_states=MAX_STATES)
    with suppress(TimeoutError):
        pm.sample(model=model, chains=1, random_seed=seed, quiet=True, callback=watch)
    found = has_settled(counts, n_states)
    return {"seconds": stamps[-SETTLED if found else -1], "found": found, "count": counts[-1]}


def time_to_count(cases, seconds):
    """The time from the readings on, for each of these arguments of `simulate`."""
    # Load the compiled code for each number of channels, as importing pyhsmm loads its own.
    for shape in {tuple(case[2:]) for case in cases}:
        _run([3, 99, *shape], seconds)
    return [_run(case, seconds) for case in cases]
