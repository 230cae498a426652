"""What a minimum stay of hundreds of steps adds to a whole job."""

from benchmarks.launch import call
from benchmarks.table import versus

MINIMUM = 300


def minimum(quick):
    for kind, gap in {"overlapping": 0.5, "distinct": 2.0}.items():
        without, given = call("minimum", "fits", MINIMUM, gap, 40 if quick else 200)
        if min(without["right"], given["right"]) < 0.95:
            raise AssertionError(f"A fit of {kind} states missed them: {without}, {given}.")
        work = f"20,000 steps, 4 {kind} states: fit and decode with `min_duration={MINIMUM}`"
        yield versus(work, given["seconds"], "no minimum", without["seconds"])
