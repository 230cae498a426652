"""Each way in, as a function that holds a `Case` to the oracle and returns the paths it gave."""

from dataclasses import replace
from functools import partial

import numpy as np
import pymc as pm
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import pymc_nshmm as ns

DRAWS = 30
SAMPLING = {"draws": DRAWS, "tune": 10, "chains": 1, "cores": 1, "random_seed": 0}
SAMPLING |= {"progressbar": False, "compute_convergence_checks": False}

close = partial(assert_allclose, rtol=1e-9, atol=1e-7, equal_nan=False)


def assert_count(count, trials, chance):
    low, high = stats.binom.interval(1 - 1e-6, trials, np.clip(chance, 0, 1))
    assert np.all((low <= count) & (count <= high))


def possible(case, paths):
    paths = np.asarray(paths).reshape(-1, len(case.y))
    assert all(case.log_joint(path) > -np.inf for path in np.unique(paths, axis=0))
    return paths


def drawn(case, paths):
    """Independent draws from the posterior."""
    paths = possible(case, paths)
    counts = np.eye(case.n)[paths[:, case.steps]].sum(axis=0)
    assert_count(counts, len(paths), case.probabilities("others"))
    return paths


def best(case, path):
    close(case.log_joint(np.asarray(path)), case.total(np.maximum))
    return possible(case, path)


# Chain


def lengths_for(case):
    """Only the public chain is told them at each call."""
    return {"lengths": case.lengths} if isinstance(case.chain, ns.Chain) else {}


def on_arrays(case, method, **options):
    return getattr(case.chain, method)(case.log_emissions, **lengths_for(case), **options)


def chain_log_likelihood(case):
    close(on_arrays(case, "log_likelihood"), case.log_likelihood)


def chain_filter(case):
    close(on_arrays(case, "filter")[case.steps], case.probabilities("past"))


def chain_predict(case):
    predicted = on_arrays(case, "predict")[case.steps]
    close(predicted, np.exp([case.log_shares(step, "past") for step in case.steps]))


def chain_step_log_likelihoods(case):
    for given in ("past", "others"):
        close(on_arrays(case, "step_log_likelihoods", given=given)[case.steps], case.scores(given))


def chain_smooth(case):
    close(on_arrays(case, "smooth")[case.steps], case.probabilities("others"))


def chain_viterbi(case):
    path = on_arrays(case, "viterbi")
    close(case.chain.log_density(path, **lengths_for(case)), case.oracle.log_prior(path))
    return best(case, path)


def chain_sample_path(case):
    return drawn(case, [on_arrays(case, "sample_path", rng=seed) for seed in range(DRAWS)])


# PyMC


def fit(model, **options):
    """A short run. NUTS, on a marginalised model, takes few steps: its graphs run in Python."""
    if hasattr(model, "joint_model"):
        options = {"nuts_sampler": "pymc", "nuts": {"max_treedepth": 3}, "draws": 10} | options
    elif isinstance(model, ns.Model):
        options = {"var_names": [variable.name for variable in model.unobserved_RVs]} | options
    return pm.sample(model=model, **SAMPLING | options)


def sample(case, make):
    idata = fit(getattr(case, make)(free=False))
    assert all(np.isfinite(draws).all() for draws in idata.posterior.data_vars.values())
    paths = drawn(case, idata.posterior["z"])
    close(idata.sample_stats["log_joint"][0, -1], case.log_joint(paths[-1]))
    return paths


def marginalize(case, model):
    """The density and, in a random direction of every parameter at once, its slope."""
    marginal = ns.marginalize(model)
    point = {v.name: np.zeros(v.type.shape) for v in marginal.free_RVs}
    function = marginal.compile_fn(
        [marginal.potentiallogp, marginal.dlogp()], inputs=marginal.value_vars
    )
    density, gradient = function(point)
    close(density, case.log_likelihood)
    assert np.isfinite(gradient).all()
    if density > -np.inf:
        rng = np.random.default_rng(0)
        step = {k.removesuffix("_tilt"): 1e-4 * rng.normal(size=x.shape) for k, x in point.items()}
        up, down = (
            replace(case, **{k: case.tilted(k, sign * x) for k, x in step.items()}).log_likelihood
            for sign in (1, -1)
        )
        slope = gradient @ np.concatenate([x.ravel() for x in step.values()])
        assert slope == pytest.approx((up - down) / 2, rel=1e-5, abs=1e-9)


def default_fit(case):
    """Parameters learnt under the default priors are held to the structure alone."""
    model = case.build(case.frame())
    idata = fit(model)
    assert np.isfinite(idata.sample_stats["log_joint"]).all()
    paths = assert_sound(idata, model, 2, None if case.group is None else case.group[-2:])
    allowed = case.weights.reshape(-1, case.n, case.n).any(axis=0) | np.eye(case.n, dtype=bool)
    for piece in np.split(paths, case.bounds[1:-1], axis=1):
        assert allowed[piece[:, :-1], piece[:, 1:]].all()
        if case.cap and case.cap < piece.shape[1]:
            runs = np.lib.stride_tricks.sliding_window_view(piece, case.cap + 1, axis=1)
            assert (np.ptp(runs, axis=2) > 0)[allowed.sum(axis=1)[runs[..., 0]] > 1].all()
    if case.known_states is not None:
        assert ((paths == case.known_states) | np.less(case.known_states, 0)).all()


def assert_sound(idata, model, max_draws=5, group=None):
    """Every draw and every tool's answer is a number; returns the drawn and decoded paths."""
    assert all(np.isfinite(draws).all() for draws in idata.posterior.data_vars.values())
    options = {"model": model, "max_draws": max_draws, "progressbar": False}
    close(ns.state_probabilities(idata, **options).sum("state"), 1)
    path = ns.most_likely_path(idata, **options)
    assert ns.stays(idata, **options)["length"].sum() == len(path)
    ahead = ns.forecast(idata, 2, group=group, samples=4, **options)
    close(ahead["probability"].sum("state"), 1)
    assert all(draws.notnull().all() for draws in ahead.data_vars.values())
    assert (ns.remaining_time(idata, group=group, samples=4, **options) >= 0).all()
    (scores,) = ns.compute_log_likelihood(idata, **options).log_likelihood.data_vars.values()
    assert np.isfinite(scores).all()
    residuals = ns.pseudo_residuals(idata, **options).to_numpy().reshape(len(path), -1)
    assert (~np.isnan(residuals)).any(axis=1).sum() >= scores.sizes["time"]
    return np.vstack([*idata.posterior["z"].to_numpy(), path])


# The posterior tools, on a trace that holds the case's parameters.


def ask(tool, case, model, *arguments, draws=1, **options):
    return tool(case.trace(model, draws), *arguments, model=model, progressbar=False, **options)


def state_probabilities(case, model):
    for kind, given in [("smoothed", "others"), ("filtered", "past")]:
        result = ask(ns.state_probabilities, case, model, kind)
        close(result[case.steps], case.probabilities(given))
        close(result.sum("state"), 1)


def most_likely_path(case, model):
    paths = [ask(ns.most_likely_path, case, model, m) for m in ("viterbi", "marginal", "best_draw")]
    best(case, paths[0])
    return possible(case, paths)


def sample_states(case, model):
    return drawn(case, ask(ns.sample_states, case, model, draws=DRAWS).posterior["z"])


def stays(case, model):
    table, summary = (ask(ns.stays, case, model, summary=summary) for summary in (False, True))
    assert set(case.bounds[1:]) <= set(table["length"].cumsum())
    assert summary["occupancy"].sum() == pytest.approx(1) and summary.notna().all(axis=None)
    return possible(case, table["state"].repeat(table["length"]))


def dynamics(case, model):
    lengths = ask(ns.stay_distributions, case, model, 3)["probability"].to_numpy()
    if not case.markov:
        leaving = case.weights.reshape(-1, case.n, case.n).any(axis=(0, 2))
        masses = np.pad(np.exp(case.oracle.log_durations[0]), [(0, 0), (0, 3)])
        close(lengths[leaving], masses[leaving, :3])
    one = {} if case.group is None else {"group": case.group[0]}
    weights = case.weights[one["group"]] if one else case.weights
    if case.n == 1 and model is case.built:
        weights = [[1]]  # `build_model` makes one state a plain chain
    close(ask(ns.transition_probabilities, case, model, **one)["probability"], weights)
    longest = ask(ns.check_stays, case, model).xs("longest", level="statistic")
    for column in ("observed", "replicated"):
        assert 1 <= longest[column].max() <= np.diff(case.bounds).max()


def relabel(case, model):
    """Each case's priors tell its states apart, so nothing may change."""
    assert ask(ns.relabel, case, model, draws=2).posterior.equals(case.trace(model, 2).posterior)


def live_filter(case, model):
    """A step past the data; then the last sequence anew, unless states are known in it."""
    last = {"sequence": len(case.lengths) - 1} if case.lengths else {}

    def group(step):
        return None if case.group is None else case.group[step]

    ahead = ask(ns.LiveFilter, case, model, resume=True, **last).update(None, group=group(-1))
    close(ahead, np.exp(case.log_shares(len(case.y), "past")))
    if case.known_states is None:
        live = ask(ns.LiveFilter, case, model, **last)
        for step in range(*case.bounds[-2:]):
            shares = live.update(case.y[step], group=group(step))
            if step in case.steps:
                close(shares, case.probabilities("past")[case.steps.index(step)])


def last_sequence(result):
    return result.isel(sequence=-1, missing_dims="ignore")


def coming(case):
    return {} if case.group is None else {"group": case.group[-1:]}


def forecast(case, model):
    ahead = last_sequence(ask(ns.forecast, case, model, 1, samples=200, **coming(case)))
    expected = np.exp(case.log_shares(len(case.y), "past"))
    close(ahead["probability"][0], expected)
    states = ahead["z"].to_numpy().ravel()
    assert_count(np.bincount(states, minlength=case.n), 200, expected)
    readings = ahead.drop_vars(["z", "probability"]).to_dataarray()
    readings = np.moveaxis(readings.to_numpy(), 0, -1).reshape(200, -1)
    if case.symbols is None:
        assert abs(readings - case.means[states].reshape(200, -1)).max() < 6 * case.sd
    else:
        assert case.symbols[states, readings[:, 0].astype(int)].all()


def remaining_time(case, model):
    left = last_sequence(ask(ns.remaining_time, case, model, samples=200, **coming(case)))
    assert (left >= 0).all()
    assert_count(int((left > 0).sum()), 200, case.chance_to_stay)


def compute_log_likelihood(case, model):
    informed = case.evidence.any(axis=1)
    for kind in ("others", "past"):
        (terms,) = ask(ns.compute_log_likelihood, case, model, kind).log_likelihood.values()
        scores = np.zeros(len(case.y))
        scores[informed] = terms[0, 0]
        close(scores[case.steps], case.scores(kind))
    close(scores.sum(), case.log_likelihood)


def one_step_scores(case, model):
    scores = ask(ns.one_step_scores, case, model)
    assert (scores.notnull() == case.evidence.any(axis=1)).all()
    close(scores.fillna(0)[case.steps], case.scores("past"))
    close(scores.sum(), case.log_likelihood)


def pseudo_residuals(case, model):
    residuals = ask(ns.pseudo_residuals, case, model).to_numpy().reshape(case.y.shape)
    assert (np.isnan(residuals) == np.isnan(case.y)).all()
    for step in case.steps:
        shares, place = np.exp(case.log_shares(step, "past")), stats.norm.cdf(residuals[step])
        if case.symbols is None:
            expected = shares @ stats.norm.cdf(case.y[step].astype(float), case.means, case.sd)
            assert_allclose(place, expected, atol=1e-7)
        elif not np.isnan(case.y[step]):
            edges = np.append(0, np.cumsum(shares @ case.symbols))
            assert edges[int(case.y[step])] - 1e-9 <= place <= edges[int(case.y[step]) + 1] + 1e-9


def _of(source, check):
    return lambda case: check(case, getattr(case, source))


CHAIN = [chain_log_likelihood, chain_filter, chain_smooth, chain_viterbi, chain_sample_path]
CHAIN += [chain_predict, chain_step_log_likelihoods]
TOOLS = [state_probabilities, most_likely_path, sample_states, stays, forecast, remaining_time]
TOOLS += [compute_log_likelihood, pseudo_residuals, dynamics, relabel, live_filter]
NEW_DATA = [state_probabilities, one_step_scores]
CHECKS = {"written": [marginalize, *TOOLS], "built": [marginalize, *TOOLS]}
CHECKS |= {"set_data": NEW_DATA, "with_data": NEW_DATA}

INTERFACES = {check.__name__: check for check in CHAIN}
INTERFACES["written-sample"] = partial(sample, make="write")
INTERFACES["built-sample"] = partial(sample, make="build_known")
INTERFACES |= {f"{s}-{check.__name__}": _of(s, check) for s in CHECKS for check in CHECKS[s]}
INTERFACES["default_fit"] = default_fit

# The others run no graph that a backend could change.
COMPILED = ["written-sample", "written-marginalize"]
ONLY_COMPILED = ["default_fit"]


def through(*unreachable):
    """Parametrise `interface` over all but those whose names hold one of these words."""
    names = [name for name in INTERFACES if not any(word in name for word in unreachable)]
    values = [pytest.param(name, id=name) for name in names if name not in ONLY_COMPILED]
    slow = [name for name in COMPILED + ONLY_COMPILED if name in names]
    values += [pytest.param(name, id=f"{name}-compiled", marks=pytest.mark.slow) for name in slow]
    return pytest.mark.parametrize("interface", values)


def check(case, interface):
    """The (paths, steps) states that the interface drew or decoded, if any."""
    paths = INTERFACES[interface](case)
    return np.empty((0, len(case.y)), int) if paths is None else paths
