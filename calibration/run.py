"""Run simulation-based calibration, and write its table and picture: python -m calibration.run."""

import argparse
import sys
import time
from pathlib import Path
from typing import NamedTuple

import numpy as np
from matplotlib.figure import Figure
from scipy.stats import binom

from calibration import minimum, models
from calibration.built import BUILT_DESIGNS, BuiltDesign, BuiltStudy
from calibration.inferred import INFERRED_DESIGNS
from calibration.page import PAGE, markdown, write_section
from calibration.ranks import KEPT, rank, uniformity
from calibration.study import Study

LEVEL = 0.01  # the chance that an exact sampler fails a whole run
DESIGNS = BUILT_DESIGNS | models.DESIGNS | minimum.DESIGNS | INFERRED_DESIGNS


class Result(NamedTuple):
    names: list[str]
    ranks: np.ndarray  # (replications, quantities)
    seconds: float
    glided: float  # the share of replications whose kept draws include accepted glides


def calibrate(name: str, replications: int, seed: int) -> Result:
    start, design = time.process_time(), DESIGNS[name]
    study = BuiltStudy(design) if isinstance(design, BuiltDesign) else Study(design)
    calls = -(-replications // study.copies)
    prior_seed, *seeds = np.random.default_rng([seed, *name.encode()]).integers(
        2**31, size=calls + 1
    )
    truths = study.simulate(calls, int(prior_seed))
    runs = [rank(study, truth, int(own)) for truth, own in zip(truths, seeds, strict=True)]
    ranks, glided = zip(*runs, strict=True)
    seconds = time.process_time() - start
    return Result(study.names, np.concatenate(ranks), seconds, float(np.mean(glided)))


def table(results: dict[str, Result]) -> str:
    rows = []
    for name, (names, ranks, seconds, glided) in results.items():
        p, design = uniformity(ranks), DESIGNS[name]
        smallest = f"{p.min():.2g} ({names[p.argmin()]})"
        sizes = [len(ranks), design.copies, f"{glided:.0%}", len(p)]
        rows.append([name, design.covers, *sizes, smallest, round(seconds)])
    sizes = ["Replications", "Per call", "With glides", "Quantities"]
    header = ["Model", "Covers", *sizes, "Smallest p", "CPU s"]
    return markdown(header, rows)


def picture(results: dict[str, Result]) -> Figure:
    figure = Figure(figsize=(10, 2.8 * -(-len(results) // 3)), layout="constrained")
    levels = np.arange(KEPT + 2) / (KEPT + 1)
    for k, (name, (_, ranks, *_)) in enumerate(results.items()):
        axes, n = figure.add_subplot(-(-len(results) // 3), 3, k + 1), len(ranks)
        low, high = np.array(binom.interval(0.99, n, levels)) / n - levels
        axes.fill_between(levels, low, high, color="0.85")
        below = (ranks < np.arange(KEPT + 2)[:, None, None]).mean(axis=1)
        axes.plot(levels, below - levels[:, None], linewidth=0.8)
        axes.set_title(name)
    figure.supxlabel("Rank of the truth, as a fraction")
    figure.supylabel("Share below, less the fraction")
    return figure


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", help=f"some of {', '.join(DESIGNS)}; by default all")
    parser.add_argument("--replications", type=int, help="by default each model's own number")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--keep", type=Path, help="a folder of ranks, from which a run resumes")
    options = parser.parse_args()
    if unknown := set(options.models) - set(DESIGNS):
        parser.error(f"no model is named {', '.join(unknown)}")

    results = {}
    for name in options.models or DESIGNS:
        replications = options.replications or DESIGNS[name].replications
        file = options.keep and options.keep / f"{name}-{replications}-{options.seed}.npz"
        if file and file.exists():
            names, ranks, seconds, glided = np.load(file).values()
            results[name] = Result(names.tolist(), ranks, float(seconds), float(glided))
        else:
            results[name] = calibrate(name, replications, options.seed)
            if file:
                options.keep.mkdir(parents=True, exist_ok=True)
                np.savez(file, *results[name])
        print(table({name: results[name]}).splitlines()[-1], flush=True)

    p = np.concatenate([uniformity(result.ranks) for result in results.values()])
    idle = [name for name, result in results.items() if result.glided < DESIGNS[name].least_glided]
    passed = p.min() > LEVEL / len(p) and not idle
    verdict = (
        f"The run {'passes' if passed else 'FAILS'}: the smallest of {len(p)} p-values is "
        f"{p.min():.2g}, and the limit is {LEVEL} / {len(p)} = {LEVEL / len(p):.2g}. "
        f"{(p < 0.05).sum()} are below 0.05, where {0.05 * len(p):.1f} are expected."
    )
    if idle:
        verdict += f" Too few replications of {', '.join(idle)} glided to test the glide."
    print(verdict)
    if not options.models:
        write_section("ranks", f"{verdict}\n\n{table(results)}")
        picture(results).savefig(PAGE.with_suffix(".png"), dpi=90)
    return 0 if passed else 1


if __name__ == "__main__":
    sys.exit(main())
