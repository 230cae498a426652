"""The passes under `log_odds`, against enumeration, the reference and the unshifted passes."""

import numpy as np
import pytest
from scipy.special import logsumexp, softmax

from pymc_nshmm import inference
from pymc_nshmm.inference import ChainDraws, ChainStructure, NumericChain
from pymc_nshmm.inference.switching import lattice_of
from pymc_nshmm.kernels import reference
from pymc_nshmm.kernels.fast import tails
from pymc_nshmm.kernels.switching.densities import marginal_density, path_density
from tests.kernels.problems import SCIPY
from tests.oracle import Oracle, assert_frequencies, log, table

NB, TABLE = tails.NEGATIVE_BINOMIAL, tails.TABLE
GEOMETRIC = {"family": NB, "row": (2, 1), "shift": 1, "geometric": True}
KINDS = {
    "table with a gap": {"family": TABLE, "row": (1, 0, 2, 1)},
    "ongoing table, weights by age": {
        "family": TABLE,
        "row": (1, 2, 2, 1),
        "ongoing": True,
        "ages": 3,
    },
    "groups": {"groups": 2, "ongoing": True},
    "shifted, absorbing": {"shift": 2, "row": (1, 0), "absorbing": True, "ongoing": True},
    "capped": {"family": tails.WEIBULL, "row": (0.7, 3), "cap": 4, "ongoing": True},
    "Weibull, groups": {"family": tails.WEIBULL, "row": (1.3, 3), "groups": 2, "ongoing": True},
    "falling hazard": {"family": NB, "row": (2, 0.6), "ongoing": True, "columns": 1},
    "minima": {"family": tails.WEIBULL, "row": (1.3, 3), "minima": (2, 1, 3), "ongoing": True},
    "geometric": GEOMETRIC | {"ongoing": True},
    "geometric, groups": GEOMETRIC | {"groups": 2, "ongoing": True},
    "markov": {"markov": True, "groups": 2},
    "markov, never stays": {"markov": True, "restless": True, "columns": 1},
}
kinds = pytest.mark.parametrize("kind", KINDS)


class Shifted:
    """One random chain with `log_odds` and readings, for the kernels, reference and oracle."""

    def __init__(
        self,
        lengths,
        family=tails.POISSON,
        row=(2, 0),
        *,
        states=3,
        columns=3,
        shift=0,
        groups=1,
        ages=1,
        cap=inference.NO_CAP,
        width=130,
        ongoing=False,
        absorbing=False,
        markov=False,
        restless=False,
        geometric=False,
        minima=(),
    ):
        rng, steps = np.random.default_rng(1), sum(lengths)
        initial = rng.dirichlet(np.ones(states), groups)
        weights = rng.gamma(2, size=(groups, ages, states, states))
        weights *= 1 + np.eye(states) * (3 if markov else -1)
        weights[..., 0, 0] *= not restless
        weights /= weights.sum(axis=-1, keepdims=True)
        weights[:, :, -1] *= not absorbing
        durations = np.multiply(row, rng.uniform(0.8, 1.2, (groups, states, len(row))))
        if geometric:
            durations[..., 1] = 1
        if markov:
            family, cap, durations, logs = TABLE, 1, np.ones((1, states, 1)), None
        elif family == TABLE:
            durations /= durations.sum(axis=-1, keepdims=True)
            cap, logs = len(row), log(durations)
        else:
            own = [SCIPY[family](*values) for values in durations.reshape(-1, 2)]
            logs = np.reshape([table(d, min(cap, width), shift) for d in own], (groups, states, -1))
        for state, minimum in enumerate(minima):
            logs[:, state, : minimum - 1] = -np.inf
            logs[:, state] -= logsumexp(logs[:, state], axis=1, keepdims=True)
        group = rng.integers(groups, size=steps)
        self.log_odds = 1.5 * rng.normal(size=(steps, states, min(columns, states)))
        self.table = rng.normal(size=(steps, states))
        self.lasts = np.cumsum(lengths) - 1
        self.structure = ChainStructure(
            ((family, shift),) * states,
            cap,
            ongoing,
            markov,
            True,
            tuple(range(states * geometric)),
            minima,
        )
        self.inputs = initial, weights, durations, group, lengths
        self.reference = reference.log_chain(initial, weights, logs, lengths, group, ongoing)
        self.oracle = Oracle(
            initial, weights, logs, ongoing, group, lengths, log_odds=self.log_odds
        )

    @property
    def chain(self):
        ignored = self.log_odds.copy()
        ignored[[0, *self.lasts[:-1] + 1]] = np.nan
        if ignored.shape[2] > 1:
            ignored[:, np.eye(ignored.shape[2], dtype=bool)] = np.nan
        return NumericChain.from_inputs(self.structure, *self.inputs, log_odds=ignored)

    @property
    def unshifted(self):
        return NumericChain.from_inputs(self.structure._replace(has_log_odds=False), *self.inputs)

    def by_reference(self):
        """Log-likelihoods, and the predicted, filtered, smoothed and left-out probabilities."""
        running = reference.switching_forward(self.reference, self.table, self.log_odds)
        later = reference.switching_backward(self.reference, self.table, self.log_odds)
        before, others = logsumexp(running, axis=(1, 2)), logsumexp(running + later, axis=(1, 2))
        scores = logsumexp(before + self.table, axis=1)[self.lasts]
        left_out = logsumexp(others + self.table, axis=1) - logsumexp(others, axis=1)
        logs = before, before + self.table, others + self.table
        return scores, *(softmax(x, axis=1) for x in logs), left_out

    def assert_matches_reference(self):
        chain, (scores, predicted, filtered, smoothed, left_out) = self.chain, self.by_reference()
        np.testing.assert_allclose(chain.sequence_log_likelihoods(self.table), scores, rtol=1e-11)
        np.testing.assert_allclose(chain.predict(self.table), predicted, atol=1e-9)
        np.testing.assert_allclose(chain.filter(self.table), filtered, atol=1e-9)
        np.testing.assert_allclose(chain.smooth(self.table), smoothed, atol=1e-9)
        np.testing.assert_allclose(chain.step_log_likelihoods(self.table).sum(), scores.sum())
        others = chain.step_log_likelihoods(self.table, "others")
        np.testing.assert_allclose(others, left_out, atol=1e-8)


@kinds
def test_every_pass_matches_enumeration(kind):
    case = Shifted([5], **KINDS[kind])
    chain, (paths, joint) = case.chain, case.oracle.enumerate(case.table)
    posterior, rng = softmax(joint), np.random.default_rng(0)
    priors = joint - case.table[np.arange(5), paths].sum(axis=1)
    assert logsumexp(priors) == pytest.approx(0, abs=1e-12)
    assert case.by_reference()[0] == pytest.approx(logsumexp(joint), abs=1e-12)
    assert chain.log_likelihood(case.table) == pytest.approx(logsumexp(joint), abs=1e-12)
    smoothed = np.einsum("p,ptn->tn", posterior, np.eye(3)[paths])
    np.testing.assert_allclose(chain.smooth(case.table), smoothed, atol=1e-12)
    np.testing.assert_allclose([chain.log_density(path) for path in paths], priors, atol=1e-11)
    np.testing.assert_array_equal(chain.viterbi(case.table), paths[joint.argmax()])

    # Many copies of the sequence give independent draws in one call.
    copies = 6000
    initial, weights, durations, group, _ = case.inputs
    many = NumericChain.from_inputs(
        case.structure,
        *(initial, weights, durations, np.tile(group, copies), [5] * copies),
        log_odds=np.tile(case.log_odds, (copies, 1, 1)),
    )
    drawn = many.sample_path(np.tile(case.table, (copies, 1)), rng)
    assert_frequencies(paths, posterior, drawn.reshape(copies, 5))
    assert_frequencies(paths, np.exp(priors), many.simulate(rng).reshape(copies, 5))


@kinds
def test_pruned_passes_match_the_reference(kind):
    case = Shifted([14, 1, 25], **KINDS[kind])
    case.table *= 8
    case.assert_matches_reference()


def differences(density, p, table):
    """For each float input: its gradient along a random direction, and the central difference."""
    _, gradients, occupancy = density(p, table, True)
    rng, step = np.random.default_rng(2), 1e-6
    for name, gradient in zip(
        ["initial", "weights", "durations", "log_odds"], gradients, strict=True
    ):
        value, direction = getattr(p, name), rng.normal(size=gradient.shape)
        if name != "log_odds":
            direction *= value
        if name in ("initial", "weights") or (name == "durations" and p.families[0, 0] == TABLE):
            direction -= value * direction.sum(axis=-1, keepdims=True)
        if name == "durations" and p.families[0, 2]:
            direction[..., 1] = 0
        up, down = (
            density(p._replace(**{name: value + sign * step * direction}), table, False)[0]
            for sign in (1, -1)
        )
        yield name, (gradient * direction).sum(), (up - down) / (2 * step)
    direction = rng.normal(size=table.shape)
    up, down = (density(p, table + sign * step * direction, False)[0] for sign in (1, -1))
    yield "log_emissions", (occupancy * direction).sum(), (up - down) / (2 * step)


def marginal(p, table, differentiate):
    return marginal_density(p, inference.NOTHING_KNOWN, table, differentiate)


def assert_gradients(density, case):
    for name, exact, numeric in differences(density, case.chain.parameters, case.table):
        assert exact == pytest.approx(numeric, rel=2e-6, abs=2e-6), name


@kinds
def test_gradients_match_finite_differences(kind):
    case = Shifted([30, 12], **KINDS[kind])
    path = case.chain.sample_path(case.table, 0)

    def of_path(p, table, differentiate):
        return *path_density(p, inference.NOTHING_KNOWN, path, differentiate), 0.0

    assert_gradients(marginal, case)
    assert_gradients(of_path, case)


LONG_TAILS = {
    "log-normal": (tails.LOG_NORMAL, (3, 1.5)),
    "narrow log-normal": (tails.LOG_NORMAL, (8, 0.1)),
    "Weibull": (tails.WEIBULL, (0.4, 30)),
    "gamma": (tails.GAMMA, (0.5, 3000)),
    "negative binomial": (NB, (3000, 0.3)),
    "Poisson": (tails.POISSON, (30_000, 0)),
}


@pytest.mark.parametrize("name", LONG_TAILS)
def test_an_ongoing_stay_with_no_shift_is_the_unshifted_one(name):
    case = Shifted([300, 40], *LONG_TAILS[name], states=2, ongoing=True, width=40_000)
    case.log_odds[:] = 0
    case.table[:, 0] += np.where(np.arange(340) < 280, 1, -1)
    chain, plain = case.chain, case.unshifted
    np.testing.assert_allclose(
        chain.sequence_log_likelihoods(case.table),
        plain.sequence_log_likelihoods(case.table),
        atol=1e-8,
        rtol=0,
    )
    np.testing.assert_allclose(chain.smooth(case.table), plain.smooth(case.table), atol=1e-8)
    np.testing.assert_array_equal(chain.viterbi(case.table), plain.viterbi(case.table))


@pytest.mark.parametrize("name", ["narrow log-normal", "Weibull", "gamma", "negative binomial"])
def test_strided_ages_give_the_sum_over_every_age(name):
    case = Shifted([12], *LONG_TAILS[name], states=2, ongoing=True, width=400_000)
    case.log_odds += 3
    for path in [[0] * 12, [1] * 7 + [0] * 5]:
        # The oracle's table ends where the tail no longer counts.
        assert case.chain.log_density(path) == pytest.approx(case.oracle.log_prior(path), abs=1e-8)
    assert_gradients(marginal, case)


def test_strided_ages_hold_where_shifts_favour_the_oldest():
    # Under a falling hazard, only ages of prior probability under 1e-20 outlast such odds.
    case = Shifted([40], tails.WEIBULL, (0.6, 5), states=2, ongoing=True, width=60_000)
    case.log_odds[:] = 6
    path = [0] * 40
    assert case.chain.log_density(path) == pytest.approx(case.oracle.log_prior(path), abs=1e-9)


@pytest.mark.parametrize("row", [(0.5, 4), (1, 2), (6, 20), (40, 5), (300, 20)])
def test_the_weibulls_closed_form_is_its_table(row):
    # A cap, however far, takes the general route.
    closed, tabled = (
        Shifted([60], tails.WEIBULL, row, states=2, cap=cap).chain.parameters
        for cap in (inference.NO_CAP, 10**7)
    )
    np.testing.assert_allclose(
        inference.hazard_logits(closed, 5), inference.hazard_logits(tabled, 5), rtol=1e-9
    )
    readings = np.random.default_rng(0).normal(size=(60, 2))
    ours, theirs = marginal(closed, readings, True), marginal(tabled, readings, True)
    assert ours[0] == pytest.approx(theirs[0], abs=1e-9)
    np.testing.assert_allclose(ours[1][2], theirs[1][2], rtol=1e-4, atol=1e-7)


@pytest.mark.parametrize("kind", ["ongoing table, weights by age", "groups", "capped", "markov"])
@pytest.mark.parametrize("extreme", ["readings", "shifts", "infinite shifts"])
def test_extremes_underflow_to_no_wrong_answer(kind, extreme):
    case = Shifted([16], **KINDS[kind] | {"width": 40})
    if extreme == "infinite shifts":
        rng = np.random.default_rng(3)
        case.log_odds += rng.choice([0, np.inf, -np.inf], case.log_odds.shape, p=[0.6, 0.1, 0.3])
    else:
        case.table *= 500
        case.log_odds *= 400 if extreme == "shifts" else 10
    case.assert_matches_reference()
    chain, steps = case.chain, np.arange(16)
    scores = [
        chain.log_density(path) + case.table[steps, path].sum()
        for path in [chain.viterbi(case.table), chain.sample_path(case.table, 0)]
    ]
    assert -np.inf < scores[1] <= scores[0] + 1e-9
    assert_gradients(marginal, case)


@pytest.mark.parametrize("nats", [20, 80])
def test_a_dropped_stay_comes_back_when_later_readings_need_it(nats):
    # No stay in state 0 can begin after the first step, which it explains badly.
    case = Shifted([40], tails.WEIBULL, (0.8, 4), states=2, width=600)
    case.log_odds[:, 1] = -np.inf
    case.table[:] = 0
    case.table[:20, 0], case.table[20:, 1] = -nats, -nats - 10
    case.table[0] = 0, -np.inf
    assert lattice_of(case.chain.parameters, case.table, inference.NOTHING_KNOWN).depth > 75
    assert case.chain.viterbi(case.table).tolist() == [0] * 40
    wanted = case.oracle.log_prior([0] * 40) - 19 * nats
    assert case.chain.log_likelihood(case.table) == pytest.approx(wanted, abs=1e-9)


def test_impossible_readings_name_their_step():
    case = Shifted([30], tails.GAMMA, (2, 3), states=2, ongoing=True)
    case.log_odds[:] = -np.inf
    case.table[5, 1] = case.table[20, 0] = -np.inf
    assert case.chain.log_likelihood(case.table) == -np.inf
    with pytest.raises(inference.ImpossibleDataError, match="at step 20"):
        case.chain.smooth(case.table)


@pytest.mark.parametrize("family", [(tails.LOG_NORMAL, (2.5, 1)), (tails.POISSON, (40, 0))])
def test_the_stays_that_are_followed_do_not_grow_with_the_series(family):
    def stays_per_step(steps):
        case = Shifted([steps], *family, ongoing=True)
        case.log_odds[steps // 2] = 30
        case.table = 2 * case.table + 4 * np.eye(3)[case.chain.simulate(0)]
        lattice = lattice_of(case.chain.parameters, case.table, inference.NOTHING_KNOWN)
        return (lattice.until - np.arange(steps)).mean()

    assert stays_per_step(30_000) < 1.3 * stays_per_step(3000) < 250


@kinds
def test_a_feed_follows_the_filter(kind):
    case = Shifted([25], **KINDS[kind])
    case.table *= 6
    chain, group = case.chain, case.inputs[3]
    draws, filtered = ChainDraws([chain, chain]), chain.filter(case.table)
    head = NumericChain.from_inputs(
        case.structure, *case.inputs[:3], group[:9], [9], log_odds=case.log_odds[:9]
    )
    resumed = draws.resumed([head.filter_state(case.table[:9])] * 2, 0).running
    for now, first in [(None, 0), (resumed, 9)]:
        for t in range(first, 25):
            predicted = draws.predict(now, group[t], case.log_odds[[t, t]])
            now, probabilities, _ = draws.weigh(predicted, case.table[[t, t]].T)
            np.testing.assert_allclose(probabilities.T, filtered[[t, t]], atol=1e-12)


@pytest.mark.parametrize("kind", [{"family": tails.GAMMA, "row": (2, 9)}, {"markov": True}])
@pytest.mark.parametrize("nats", [20, 60])
def test_a_resumed_feed_remembers_a_state_however_improbable(kind, nats):
    # State 0 cannot be entered again. It falls far behind, and then the readings need it.
    case = Shifted([40], states=2, **kind)
    case.log_odds[:, 1] = -np.inf
    case.table[:] = 0
    case.table[:20, 0], case.table[20:, 1] = -nats, -nats - 10
    head = NumericChain.from_inputs(
        case.structure, *case.inputs[:3], np.zeros(20, int), [20], log_odds=case.log_odds[:20]
    )
    draws = ChainDraws([head])
    now = draws.resumed([head.filter_state(case.table[:20])], 0)
    for t in range(20, 40):
        now = draws.weigh(draws.predict(now.running, 0, case.log_odds[[t]]), case.table[[t]].T)
    np.testing.assert_allclose(now.probabilities[:, 0], [1, 0], atol=1e-12)


@kinds
def test_futures_and_waits_match_enumeration(kind):
    case, rng = Shifted([5], **KINDS[kind]), np.random.default_rng(0)
    case.table[2:] = 0
    paths, posterior = case.oracle.posterior(case.table)
    group = case.inputs[3]
    head = NumericChain.from_inputs(
        case.structure, *case.inputs[:3], group[:2], [2], log_odds=case.log_odds[:2]
    )
    p, now = head.parameters, head.filter_state(case.table[:2])
    groups, shifts = group[None, 2:], case.log_odds[None, 2:]
    futures = inference.simulate_forward(p, now, groups, 6000, rng, shifts)
    assert_frequencies(paths[:27, 2:], posterior.reshape(9, 27).sum(axis=0), futures[:, 0])
    for targets, over in [
        (inference.NO_TARGETS, paths[:, 1:] != paths[:, [1]]),
        (np.arange(3) == 1, paths[:, 1:] == 1),
    ]:
        waits = inference.simulate_waits(p, now, groups, targets, 6000, rng, shifts)
        wanted = posterior @ np.maximum.accumulate(over, axis=1)
        np.testing.assert_allclose((waits <= np.arange(4)).mean(axis=0), wanted, atol=0.027)
        assert not np.isnan(waits).any()
    with pytest.raises(ValueError, match="needs their values at the new steps"):
        inference.simulate_forward(p, now, groups, 1, rng)


@kinds
def test_hazards_under_a_shift_are_the_references(kind):
    case = Shifted([2], **KINDS[kind])
    p, g = case.chain.parameters, case.inputs[3][1]
    wanted = np.exp(reference.switching_moves(case.reference, case.log_odds, 1))[g, :4, :, :3]
    log_factor, shares = inference.exit_shares(p, case.log_odds[1])
    ages = np.minimum(np.arange(len(wanted)), shares.shape[1] - 1)
    logits = inference.hazard_logits(p, len(wanted))[g].T
    moves = inference.shifted_hazards(logits, log_factor[g, ages])[..., None] * shares[g, ages]
    np.testing.assert_allclose(moves, wanted * (1 - np.eye(3)), atol=1e-12)
