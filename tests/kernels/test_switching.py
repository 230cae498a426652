"""The passes under `log_odds`, against enumeration, the reference and the unshifted passes."""

import numpy as np
import pytest
from scipy.special import logsumexp, softmax

from pymc_nshmm import inference
from pymc_nshmm.inference import ChainStructure, NumericChain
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
    "falling hazard": {"family": NB, "row": (2, 0.6), "ongoing": True, "columns": 1},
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
