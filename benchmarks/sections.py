"""What is compared with what, and the targets. Each section yields rows of the table."""

import tempfile
from functools import cache
from time import perf_counter

from benchmarks.agreement import same_numbers, same_pass, same_posterior, slowest_effective_draws
from benchmarks.counting import counting
from benchmarks.feeds import feeds
from benchmarks.jobs import jobs, labelled
from benchmarks.launch import RECORDINGS, call
from benchmarks.minimum import minimum
from benchmarks.modes import modes, motion
from benchmarks.real_models import MODELS
from benchmarks.table import duration, figure, memory, versus

PLAIN = ["W1", "W2", "W3", "W4, N=4", "W4, N=32", "W5", "U3", "U4"]
EXPLICIT = ["W1", "W2", "W3", "W5", "U1"]


def sweep(quick):
    for name, draws in {"W1": 2000, "W2": 100, "W3": 100, "W5": 50, "U1": 1000, "U2": 200}.items():
        ours = call("ours", "sweeps", name, draws // 5 if quick else draws)
        peer = call("with_pyhsmm", "sweeps", name, 0.2 if quick else 2)
        same_numbers(f"{name}, likelihood", ours["likelihood"], peer["likelihood"])
        for run in ours["runs"]:
            setting = "default" if run is ours["runs"][0] else "set"
            work = f"{name}: a sweep, at {run['sweeps']} a draw ({setting})"
            yield versus(work, run["sweep"], "pyhsmm", peer["sweep"], faster=50)
        fixed = ours["runs"][0]["fixed"]
        yield figure(f"{name}: fixed cost of a call, with the start search", duration(fixed))


def _effective(name, ours, other, theirs, **target):
    ours_count, their_count = map(slowest_effective_draws, (ours, theirs))
    for work, clock, goal in (("kept draws", "drawing", target), ("whole call", "whole", {})):
        seconds = ours[clock] / ours_count, other, theirs[clock] / their_count
        yield versus(f"{name}: an effective draw, {work}", *seconds, **goal)


def mixing(quick):
    for name, draws, side, other, target in (
        ("W1", 1500, "with_pyhsmm", "pyhsmm", 50),
        ("U1", 600, "with_pyhsmm", "pyhsmm", 50),
        ("T=500", 500, "with_pymc_extras", "NUTS on pymc-extras", 10),
    ):
        draws = 200 if quick else draws
        ours, peer = (call(which, "posterior", name, draws) for which in ("ours", side))
        same_posterior(name, ours, peer)
        yield from _effective(name, ours, other, peer, faster=target)


def real(quick):
    for name in list(MODELS)[: 1 if quick else None]:
        # The first, short run of each side only fills the caches on disk.
        for draws in (20, 200 if quick else 1000):
            ours = call("non_conjugate", "default", name, RECORDINGS, draws)
            peer = call("non_conjugate", "nutpie", name, RECORDINGS, draws, ours["last"])
        for work, clock in (("whole call", "whole"), ("sampling", "sampling")):
            seconds = ours[clock] / ours["ess"], "nutpie", peer[clock] / peer["ess"]
            yield versus(f"{name}: an effective draw, {work}", *seconds, faster=2)
        checks = "{whole:.1f} s, {ess:,.0f}, {rhat:.3f}, {divergences}".format
        work = f"{name}: whole call, least ESS, largest R̂, divergences"
        yield work, checks(**ours), f"nutpie: {checks(**peer)}", "", "", ""


@cache
def _peer_passes():
    names = list(dict.fromkeys(PLAIN + EXPLICIT))
    return {peer: call(f"with_{peer}", "passes", names) for peer in ("dynamax", "hmmlearn")}


def plain(quick):
    for name, passes in call("ours", "passes", PLAIN).items():
        for operation, ours in passes.items():
            rivals = {
                p: r[name][operation] for p, r in _peer_passes().items() if operation in r[name]
            }
            for peer, theirs in rivals.items():
                results = ours["result"], theirs["result"], passes["Viterbi"]["result"]
                same_pass(f"{name} beside {peer}", operation, *results)
            seconds, peer = min((theirs["seconds"], peer) for peer, theirs in rivals.items())
            yield versus(f"{name}: {operation}", ours["seconds"], peer, seconds, faster=2)


def durations(quick):
    goals = {"likelihood": ("hmmlearn", 1), "smoother": ("dynamax", 2), "gradient": ("dynamax", 2)}
    for name, ours in call("ours", "passes", EXPLICIT[1:3] if quick else EXPLICIT, True).items():
        same_numbers(name, ours["gradient"]["result"][:1], ours["likelihood"]["result"])
        for operation, (peer, limit) in goals.items():
            theirs = f"{peer}, plain HMM", _peer_passes()[peer][name][operation]["seconds"]
            yield versus(f"{name}: {operation}", ours[operation]["seconds"], *theirs, within=limit)


def marginalize(quick):
    for name in ["T=500"] if quick else ["T=500", "T=10,000"]:
        ours, peer = (call(side, "gradient", name) for side in ("ours", "with_pymc_extras"))
        same_numbers(name, ours["result"], peer["result"])
        work = f"{name}: logp and gradient"
        yield versus(work, ours["seconds"], "pymc-extras", peer["seconds"], faster=10)


def _cold_then_warm(side, function):
    with tempfile.TemporaryDirectory() as folder:
        caches = {"NUMBA_CACHE_DIR": folder, "PYTENSOR_FLAGS": f"base_compiledir={folder}"}
        for _ in range(2):
            start = perf_counter()
            call(side, function, **caches)
            yield perf_counter() - start


def startup(quick):
    call("ours", "imports")
    ours = _cold_then_warm("ours", "paper_posterior")
    normal = _cold_then_warm("any_pymc", "one_normal")
    for caches, limit, seconds, other in zip(("cold", "warm"), (3, 2), ours, normal, strict=True):
        work = f"500 steps, 3 states (W1): new process to posterior, {caches} caches"
        yield versus(work, seconds, "one Normal", other, within=limit)


def student(quick):
    draws = 200 if quick else 1000
    heavy, normal = (call("ours", "posterior", "U1", draws, flag) for flag in (True, False))
    yield from _effective(
        "1,700 steps, 5 states (U1), Student-t readings", heavy, "our Gaussian", normal, within=10
    )


def million(quick):
    steps = 100_000 if quick else 1_000_000
    long, short = (call("ours", "long_series", size, 10) for size in (steps, steps // 10))
    name, size = f"{steps:,} steps, 10 states (W3), path not stored", long["bytes"]
    yield figure(f"{name}: peak above the import", memory(size), "under 1 GB", size < 1e9)
    linear = f"10 sweeps of {steps // 10:,} steps", 10 * short["sweep"]
    yield versus(f"{name}: a sweep", long["sweep"], *linear, within=1.25)
    yield figure(f"{name}: fixed cost of a call", duration(long["fixed"]))


def default(quick):
    steps = 2_000 if quick else 20_000
    for stored, how in ((True, "path stored"), (False, "path not stored")):
        run = call("ours", "default_call", steps, stored)
        cost = f"{duration(run['whole'])}, {memory(run['bytes'])}"
        yield figure(f"{steps:,} steps, 3 states (W2), {how}: time and peak memory", cost)


def phage(quick):
    file = RECORDINGS and f"{RECORDINGS}/lambda_phage.csv"
    ours, markov = call("ours", "genome", file, ["weibull", "geometric"], 10 if quick else 50)
    name = "Lambda phage" if file else "Simulated stand-in for lambda phage"
    work = f"{name}, Weibull stays with no cap"
    yield versus(f"{work}: a sweep", ours["sweep"], "our plain HMM", markov["sweep"], within=5)
    yield versus(f"{work}: fixed cost of a call", ours["fixed"], "our plain HMM", markov["fixed"])


def cores(quick):
    for processes, work, clock, target in (
        (1, "1,000 sequences (W5): a sweep on two threads", "sweep", {"faster": 1.7}),
        (
            2,
            "1,000 sequences (W5): two chains in two processes, two threads allowed",
            "whole",
            {"within": 1.15},
        ),
    ):
        two, one = (
            call("ours", "sequences", 10 if quick else 60, processes, cores=2, NUMBA_NUM_THREADS=n)
            for n in "21"
        )
        assert two["draws"] == one["draws"], f"{work}: the draws depend on the threads"
        yield versus(f"{work}, same draws", two[clock], "one thread", one[clock], **target)


def many(quick):
    count = 6 if quick else 200
    run = call("ours", "many", count, cores=2)
    work = f"`sample_many` on two cores: {count} fits of 500 steps, 2 chains of 150 + 150 draws"
    yield figure(work, duration(run["whole"]))
    cost = f"{duration(run['whole'] * 100_000 / count)}, {memory(run['bytes'] * 100_000)} of draws"
    yield figure("100,000 such fits on two cores, extrapolated", cost)


SECTIONS = {
    section.__name__: section
    for section in (
        jobs, labelled, sweep, mixing, real, plain, durations, marginalize, startup,
        student, million, default, phage, cores, many, counting, feeds, minimum,
        modes, motion,
    )
}  # fmt: skip
