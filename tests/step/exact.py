"""Run the step without `pm.sample`, and compare averages within Monte Carlo error."""

import numpy as np

import pymc_nshmm as ns

LIMIT = 4.5  # standard errors; an exact sampler exceeds it once in 150,000 comparisons


def make_step(model, variables=None, **options):
    variables = variables and [model[name] for name in variables]
    return ns.SemiMarkovGibbs(variables, model=model, search=False, rng=0, **options)


def point_at(step, **values):
    values = step.target.conjugacy.example | {name: np.asarray(v) for name, v in values.items()}
    return step.target.transformed.to_point(step.model.free_RVs, values)


def run(step, point, draws):
    """Yield the untransformed values after each step."""
    for _ in range(draws):
        point, _ = step.step(point)
        yield step.target.values(step.state)


def assert_averages(draws, expected, batches=None, names=None):
    """Of independent draws along the first axis, or of a chain cut into batches."""
    gaps = np.reshape(np.asarray(draws, float) - expected, (len(draws), -1))
    if batches:
        gaps = gaps.reshape(batches, -1, gaps.shape[1]).mean(axis=1)
    errors = gaps.std(axis=0, ddof=1) / np.sqrt(len(gaps))
    scores = gaps.mean(axis=0) / (errors + 1e-12)
    worst = np.abs(scores).argmax()
    name = names[worst] if names else worst
    assert np.abs(scores).max() < LIMIT, f"{name} is {scores[worst]:.1f} standard errors off"
