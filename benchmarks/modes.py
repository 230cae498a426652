"""Whether default runs find the best mode, and how long that takes."""

from benchmarks.launch import RECORDINGS, call
from benchmarks.table import duration, figure


def modes(quick):
    # A slow test in tests/step/test_modes.py makes 50 of these runs.
    for n_states in (3, 10, 20)[: 1 if quick else None]:
        run = call("modes", "overlapping", n_states, 0)
        outcome = f"{run['right']:.2f} ({run['possible']:.2f}), {run['rhat']:.3f}"
        work = f"{n_states} overlapping states"
        yield figure(f"{work}: worst chain right (true parameters), R̂", outcome)
        yield figure(f"{work}: four chains", duration(run["seconds"]))


def motion(quick):
    sizes = {"draws": 20, "tune": 20} if quick else {}
    for name, options in {"default": {}, "`min_duration=20`": {"min_duration": 20}}.items():
        run = call("modes", "motion", RECORDINGS, options, sizes)
        work = f"Motion capture, 12 states, one lag, {name}"
        outcome = "{density:,.0f}, {spread:.0f}, {right:.2f}".format(**run)
        yield figure(f"{work}: best log density, its range, worst chain right", outcome)
        yield figure(f"{work}: four chains", duration(run["seconds"]))
