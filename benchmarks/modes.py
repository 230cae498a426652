"""Whether default runs find the best mode, and how long that takes."""

from benchmarks import peers
from benchmarks.launch import RECORDINGS, call
from benchmarks.table import duration, figure, versus


def modes(quick):
    # A slow test in tests/step/test_modes.py makes 50 of these runs.
    for n_states in (3, 10, 20)[: 1 if quick else None]:
        run = call("modes", "overlapping", n_states, 0)
        outcome = f"{run['right']:.2f} ({run['possible']:.2f}), {run['rhat']:.3f}"
        work = f"{n_states} overlapping states"
        yield figure(f"{work}: worst chain right (true parameters), R̂", outcome)
        yield figure(f"{work}: four chains", duration(run["seconds"]))


def motion(quick):
    """The release takes minutes."""
    if not RECORDINGS:
        return
    sizes = {"draws": 20, "tune": 20} if quick else {}
    ours = call("modes", "motion", RECORDINGS, {}, sizes)
    released = call("modes", "motion", RECORDINGS, {}, sizes, PYTHONPATH=peers.released())
    slow = call("modes", "motion", RECORDINGS, {"min_duration": 20}, sizes)
    work = "Motion capture, 12 states, one lag"
    yield versus(work, ours["seconds"], "0.1.0", released["seconds"], faster=10)
    for name, run in {"0.1.0": released, "default": ours, "`min_duration=20`": slow}.items():
        outcome = "{density:,.0f}, {spread:.0f}, {right:.2f}".format(**run)
        yield figure(f"{work}, {name}: best log density, its range, worst chain right", outcome)
