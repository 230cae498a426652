"""Every pass in log space and plain numpy, as docs/formulas.md writes it.

Nothing here is pruned, scaled or compiled, and nothing else in the package calls it: it is the
definition that the tuned passes are tested against. `entry`, `run`, `end`, `after` and `future`
are the logs of the manual's symbols. `log_emissions` is (T, N), and the readings must be possible.
A pass takes O(T D N²) time.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

PMF, SURVIVAL, RESIDUAL = range(3)

log_sum = np.logaddexp.reduce


class LogChain(NamedTuple):
    """The logs of a chain's tables, and where each step stands."""

    initial: np.ndarray  # (G, N)
    weights: np.ndarray  # (G, A, N, N); the last age stands for all older ones
    table: np.ndarray  # (G, 3, D, N): PMF, SURVIVAL and RESIDUAL, by age - 1
    group: np.ndarray  # (T,)
    first: np.ndarray  # (T,), the first step of this step's sequence
    last: np.ndarray  # (T,), its last
    ongoing: bool


class Stays(NamedTuple):
    """The K stays that can end at one step, the youngest first."""

    start: np.ndarray  # (K,)
    age: np.ndarray  # (K,)
    kind: np.ndarray  # (K,), the row of the duration table that applies
    factor: np.ndarray  # (K, N), run(start, step, i) times that row at the age


class Smoothed(NamedTuple):
    """Posterior expectations. Each is the log-likelihood's gradient in the log of its table."""

    occupancy: np.ndarray  # (T, N), the state probabilities
    initial: np.ndarray  # (G, N)
    weights: np.ndarray  # (G, A, N, N)
    table: np.ndarray  # (G, 3, D, N)


def log_chain(
    initial: np.ndarray,
    weights: np.ndarray,
    log_durations: np.ndarray | None,
    lengths: list[int],
    group: np.ndarray | None = None,
    ongoing: bool = False,
) -> LogChain:
    """Build the tables that every pass reads.

    Parameters
    ----------
    initial : (G, N) array
        Probabilities of the first state. A G axis of length 1 is shared by all groups.
    weights : (G, A, N, N) array
        Where a stay goes, by the age at which it ends. A row of zeros is absorbing.
    log_durations : (G, N, D) array or None
        Log masses of stays 1..D, which are normalised here, so D is the cap. With None, the chain
        is a plain HMM whose transition matrix is `weights`.
    lengths : list of int
        The steps of each sequence.
    group : (T,) array, optional
        A stay takes its durations, and the weights that lead to it, from its first step's group.
    ongoing : bool
        Whether each sequence's first stay may have begun before its first step.
    """
    states, weights = initial.shape[1], weights.astype(float)
    if log_durations is None:
        log_durations = np.zeros((1, states, 1))
    pmf = log_durations.transpose(0, 2, 1).astype(float)
    for i in range(states):
        if not weights[0, 0, i].any():  # absorbing: stays of one step that repeat
            weights[:, :, i, i], pmf[:, 0, i], pmf[:, 1:, i] = 1.0, 0.0, -np.inf
    pmf -= log_sum(pmf, axis=1, keepdims=True)
    survival = np.logaddexp.accumulate(pmf[:, ::-1], axis=1)[:, ::-1]
    residual = np.logaddexp.accumulate(survival[:, ::-1], axis=1)[:, ::-1]
    with np.errstate(divide="ignore"):
        tables = np.log(initial), np.log(weights), np.stack([pmf, survival, residual], axis=1)
    groups, stops = max(map(len, tables)), np.cumsum(lengths)
    initial, weights, table = (np.broadcast_to(x, (groups, *x.shape[1:])) for x in tables)
    if group is None or groups == 1:
        group = np.zeros(stops[-1], int)
    first, last = np.repeat(stops - lengths, lengths), np.repeat(stops - 1, lengths)
    return LogChain(initial, weights, table, group, first, last, ongoing)


def list_stays(chain: LogChain, log_emissions: np.ndarray, t: int, right_censored: bool) -> Stays:
    """The stays that end at step t or, if `right_censored`, last at least until then."""
    ages, cap, first = chain.weights.shape[1], chain.table.shape[2], chain.first[t]
    seen = t + 1 - first
    age = np.arange(1, min(seen, cap) + 1)
    start = t + 1 - age
    kind = np.full(len(age), SURVIVAL if right_censored else PMF)
    if chain.ongoing and seen <= cap:
        # The oldest stay began out of view, so its age is `seen` or more.
        if right_censored:
            kind[-1] = RESIDUAL
        else:
            # List each age that the weights tell apart. SURVIVAL sums those that they do not.
            older = np.arange(seen + 1, min(ages, cap) + 1)
            age, start = np.append(age, older), np.append(start, np.full(len(older), first))
            kind = np.where((start == first) & (age >= ages), SURVIVAL, PMF)
    run = np.cumsum(log_emissions[start[-1] : t + 1][::-1], axis=0)[t - start]
    return Stays(start, age, kind, run + chain.table[chain.group[start], kind, age - 1])


def _weights_index(chain: LogChain, t: int, stays: Stays) -> tuple[np.ndarray, np.ndarray]:
    """The (K,) groups and ages of the matrices by which the stays that end at step t leave."""
    ages = np.minimum(stays.age, chain.weights.shape[1])
    return np.full(len(ages), chain.group[t + 1]), ages - 1


def forward(chain: LogChain, log_emissions: np.ndarray, add: Callable = log_sum) -> np.ndarray:
    """`entry`, (T, N): the log density of a stay's start at t, and of the readings before t.

    With ``add=np.max`` it is that of the best path to there.
    """
    entry = np.empty(log_emissions.shape)
    for t in range(len(entry)):
        if t == chain.first[t]:
            entry[t] = chain.initial[chain.group[t]]
            if chain.ongoing:
                entry[t] -= chain.table[chain.group[t], RESIDUAL, 0]
        if t < chain.last[t]:
            stays = list_stays(chain, log_emissions, t, right_censored=False)
            end = entry[stays.start] + stays.factor
            switches = end[:, :, None] + chain.weights[_weights_index(chain, t, stays)]
            entry[t + 1] = add(add(_merge_first_stay(stays, switches), axis=0), axis=0)
    return entry


def _merge_first_stay(stays: Stays, terms: np.ndarray) -> np.ndarray:
    """Sum an ongoing stay's terms, (K, ...), over its ages, since they are all the same path."""
    oldest = stays.start == stays.start[-1]
    return np.concatenate([terms[~oldest], log_sum(terms[oldest], axis=0, keepdims=True)])


def _joint(chain: LogChain, log_emissions: np.ndarray, entry: np.ndarray, t: int) -> np.ndarray:
    """(N,): the log density of each state at step t, and of its sequence's readings up to t."""
    stays = list_stays(chain, log_emissions, t, right_censored=True)
    return log_sum(entry[stays.start] + stays.factor, axis=0)


def log_likelihoods(chain: LogChain, log_emissions: np.ndarray) -> np.ndarray:
    """(S,): the log density of each sequence's readings."""
    entry = forward(chain, log_emissions)
    lasts = np.unique(chain.last)
    return np.array([log_sum(_joint(chain, log_emissions, entry, t)) for t in lasts])


def predict_and_filter(chain: LogChain, log_emissions: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """(T, N) state probabilities given the readings before each step, and given its own too."""
    entry = forward(chain, log_emissions)
    predicted, hidden = np.empty(entry.shape), log_emissions.copy()
    for t in range(len(entry)):
        hidden[t] = 0.0
        predicted[t] = _joint(chain, hidden, entry, t)
        hidden[t] = log_emissions[t]
    return _normalised(predicted), _normalised(predicted + log_emissions)


def _normalised(logs: np.ndarray) -> np.ndarray:
    return np.exp(logs - log_sum(logs, axis=-1, keepdims=True))


def smooth(chain: LogChain, log_emissions: np.ndarray) -> Smoothed:
    """State probabilities and expected counts given all readings, by the backward recursion."""
    entry = forward(chain, log_emissions)
    future = np.full(entry.shape, -np.inf)
    out = Smoothed(*(np.zeros(x.shape) for x in (entry, chain.initial, chain.weights, chain.table)))
    for t in reversed(range(len(entry))):
        stays = list_stays(chain, log_emissions, t, right_censored=t == chain.last[t])
        end = entry[stays.start] + stays.factor
        if t == chain.last[t]:
            after = -log_sum(end.ravel())  # so that every product below is a posterior
        else:
            index = _weights_index(chain, t, stays)
            onward = chain.weights[index] + future[t + 1]
            after = log_sum(onward, axis=2)
            np.add.at(out.weights, index, np.exp(end[:, :, None] + onward))
        np.logaddexp.at(future, stays.start, stays.factor + after)

        posterior = np.exp(end + after)
        np.add.at(out.table, (chain.group[stays.start], stays.kind, stays.age - 1), posterior)
        # A step is covered by the stays that start at it or before it.
        by_start = np.zeros((t + 1 - stays.start[-1], entry.shape[1]))
        np.add.at(by_start, stays.start - stays.start[-1], posterior)
        out.occupancy[stays.start[-1] : t + 1] += by_start.cumsum(axis=0)
        if t == chain.first[t]:
            out.initial[chain.group[t]] += out.occupancy[t]
            if chain.ongoing:
                out.table[chain.group[t], RESIDUAL, 0] -= out.occupancy[t]
    return out


def _trace_back(
    chain: LogChain,
    log_emissions: np.ndarray,
    entry: np.ndarray,
    choose: Callable[[int, np.ndarray], tuple[int, int]],
) -> np.ndarray:
    """A path, (T,), built from its last stay to its first.

    ``choose(t, terms)`` picks the stay that ends at t, as a row and column of `terms`: the log
    density of each length and state, with the path after t.
    """
    path, t = np.empty(len(entry), np.int64), len(entry) - 1
    while t >= 0:
        stays = list_stays(chain, log_emissions, t, right_censored=t == chain.last[t])
        terms = entry[stays.start] + stays.factor
        if t < chain.last[t]:
            terms += chain.weights[_weights_index(chain, t, stays)][:, :, path[t + 1]]
        k, state = choose(t, _merge_first_stay(stays, terms))
        path[stays.start[k] : t + 1] = state
        t = stays.start[k] - 1
    return path


def sample_path(chain: LogChain, log_emissions: np.ndarray, uniforms: np.ndarray) -> np.ndarray:
    """A path from the posterior, (T,), given (T, 2) independent uniform numbers.

    The stay that ends at t takes its state from ``uniforms[t, 0]``, and its length from the other.
    """

    def choose(t: int, terms: np.ndarray) -> tuple[int, int]:
        state = _quantile(log_sum(terms, axis=0), uniforms[t, 0])
        return _quantile(terms[:, state], uniforms[t, 1]), state

    return _trace_back(chain, log_emissions, forward(chain, log_emissions), choose)


def _quantile(log_masses: np.ndarray, uniform: float) -> int:
    cumulative = _normalised(log_masses).cumsum()
    return int(np.searchsorted(cumulative, uniform * cumulative[-1]))


def viterbi(chain: LogChain, log_emissions: np.ndarray) -> np.ndarray:
    """The most probable path, (T,)."""

    def choose(t: int, terms: np.ndarray) -> tuple[int, int]:
        return divmod(int(terms.argmax()), terms.shape[1])

    return _trace_back(chain, log_emissions, forward(chain, log_emissions, np.max), choose)


# With `log_odds`, the chain is a plain HMM on the N * D pairs of a state and an age; or, if the
# durations have groups, on triples. Its matrix changes from step to step.


def switching_start(chain: LogChain, t: int) -> np.ndarray:
    """(G, D, N): the log probability of the group, age and state of a sequence's first stay."""
    g, start = chain.group[t], np.full(chain.table[:, PMF].shape, -np.inf)
    if chain.ongoing:
        start[g] = chain.initial[g] + chain.table[g, SURVIVAL] - chain.table[g, RESIDUAL, 0]
    else:
        start[g, 0] = chain.initial[g]
    return start


def switching_moves(chain: LogChain, log_odds: np.ndarray, t: int) -> np.ndarray:
    """(G, D, N, N + 1): the log probability that each stay moves to each state at t, or stays.

    `log_odds` is (T, N, N or 1). A state that may repeat, Markov or absorbing, moves to itself.
    """
    cap, states = chain.table.shape[2:]
    weights = chain.weights[chain.group[t], np.minimum(np.arange(cap), chain.weights.shape[1] - 1)]
    own, diagonal = weights.diagonal(axis1=1, axis2=2), np.eye(states, dtype=bool)
    weights = np.where(diagonal, -np.inf, weights)
    longer = np.roll(chain.table[:, SURVIVAL], -1, axis=1)
    longer[:, -1] = -np.inf
    with np.errstate(invalid="ignore"):
        logit = np.where(longer > -np.inf, chain.table[:, PMF] - longer, np.inf)
        logit = np.where(own > -np.inf, -own, logit)
        shifts = np.where(weights > -np.inf, log_odds[t], -np.inf)
        top = shifts.max(axis=-1)
        # Equal shifts cancel, even infinite ones.
        terms = weights + np.where(shifts == top[..., None], 0.0, shifts - top[..., None])
        total = log_sum(terms, axis=-1)
        shares = np.where(terms > -np.inf, terms - total[..., None], -np.inf)
        logit = np.where(np.isinf(logit), logit, logit + top + total)
    leave, stay = -np.logaddexp(0, -logit)[..., None], -np.logaddexp(0, logit)[..., None]
    repeats = (own > -np.inf)[..., None]
    moves = np.where(diagonal & repeats, stay, shares + leave)
    return np.concatenate([moves, np.where(repeats, -np.inf, stay)], axis=-1)


def switching_forward(
    chain: LogChain, log_emissions: np.ndarray, log_odds: np.ndarray
) -> np.ndarray:
    """(T, G, D, N): the log density of each running stay, and of the readings before its step."""
    running = np.full((len(log_emissions), *chain.table[:, PMF].shape), -np.inf)
    for t in range(len(running)):
        if t == chain.first[t]:
            running[t] = switching_start(chain, t)
            continue
        before = running[t - 1] + log_emissions[t - 1]
        flows = before[..., None] + switching_moves(chain, log_odds, t)
        running[t, :, 1:] = flows[:, :-1, :, -1]
        running[t, chain.group[t], 0] = log_sum(flows[..., :-1], axis=(0, 1, 2))
    return running


def switching_backward(
    chain: LogChain, log_emissions: np.ndarray, log_odds: np.ndarray
) -> np.ndarray:
    """(T, G, D, N): the log density of the readings after each step, given its running stay."""
    later = np.zeros((len(log_emissions), *chain.table[:, PMF].shape))
    for t in reversed(range(len(later))):
        if t < chain.last[t]:
            moves, future = (
                switching_moves(chain, log_odds, t + 1),
                later[t + 1] + log_emissions[t + 1],
            )
            later[t] = log_sum(moves[..., :-1] + future[chain.group[t + 1], 0], axis=-1)
            later[t, :, :-1] = np.logaddexp(later[t, :, :-1], moves[:, :-1, :, -1] + future[:, 1:])
    return later
