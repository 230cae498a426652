"""The CPU time until one chain has the true number of states, beside pyhsmm's HDP-HSMM."""

from benchmarks.launch import call
from benchmarks.table import versus

KINDS = {"separate 2-D": (3.0, 2), "overlapping 3-D": (1.5, 3)}  # least gap in sds, and channels
SECONDS = 12  # after which a chain is stopped, so that its time is a lower bound


def counting(quick):
    sizes = [3] if quick else [3, 5, 8]
    names = [f"{n} {kind} states" for kind in KINDS for n in sizes]
    cases = [[n, seed, *shape] for shape in KINDS.values() for seed, n in enumerate(sizes)]
    ours = call("counting_ours", "time_to_count", cases, SECONDS)
    peer = call("with_pyhsmm_counting", "time_to_count", cases, SECONDS)
    for name, own, other in zip(names, ours, peer, strict=True):
        if not own["found"]:
            raise AssertionError(f"{name}: our chain ended with {own['count']}.")
        label = "pyhsmm" if other["found"] else f"pyhsmm, stopped with {other['count']} states"
        work = f"{name}: until the true count"
        yield versus(work, own["seconds"], label, other["seconds"], faster=20)
