"""Series whose number of states is to be inferred. It also runs on pyhsmm's Python 3.7."""

import numpy as np

MAX_STATES = 20
SETTLED = 20  # a chain has found the true count once it has had it for this many draws in a row


def simulate(n_states, seed, gap=3.0, channels=2, steps_per_state=400):
    """(T, channels) normal readings of unit variance, and their (T,) path.

    The states' means are at least `gap` sds apart, and their stays Poisson, of 10 to 30 steps.
    """
    rng, means = np.random.RandomState(seed), []
    while len(means) < n_states:
        mean = rng.uniform(-gap, gap, channels) * n_states ** (1 / channels)
        if all(np.linalg.norm(mean - other) > gap for other in means):
            means.append(mean)
    rates, steps, path, state = rng.uniform(10, 30, n_states), n_states * steps_per_state, [], 0
    while len(path) < steps:
        path += [state] * (1 + rng.poisson(rates[state]))
        state = (state + rng.randint(1, n_states)) % n_states
    path = np.array(path[:steps])
    return np.array(means)[path] + rng.normal(size=(steps, channels)), path


def has_settled(counts, n_states):
    """Whether the last `SETTLED` of a chain's counts of states are all the true one."""
    return counts[-SETTLED:] == [n_states] * SETTLED
