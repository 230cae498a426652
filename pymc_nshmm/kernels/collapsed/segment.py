"""Viterbi's recursion for a chain that only charges for each switch, and has a minimum stay."""

import numpy as np

from pymc_nshmm.kernels.jit import kernel

FLOOR = -1e6  # on a log emission, so that differences of running sums stay defined


@kernel
def best_segmentation(
    table: np.ndarray,
    bounds: np.ndarray,
    costs: np.ndarray,
    first_costs: np.ndarray,
    ongoing: bool,
    work: np.ndarray,
    links: np.ndarray,
    path: np.ndarray,
) -> None:
    """Fill `path`, (T,), to maximise its sum of `table`, (T, K), less the costs of its stays.

    `costs`, (K, K), are those of each switch, and `first_costs`, (K,), of each first state.
    `bounds`, (S + 1,), is where each sequence starts, and then T. `work` is (minimum + 2, K)
    floats, and so gives the minimum stay, which a last stay may miss, and an `ongoing` first one.
    `links` is (2, T, K) integers, for where the best stay so far began and which state it followed.
    """
    n, minimum = table.shape[1], work.shape[0] - 2
    # A stay in j from step s on scores entry[j], as it was at s, plus the latest sums[j].
    sums, best_entry, began, follows = work[minimum], work[minimum + 1], links[0], links[1]
    cheapest = np.inf
    for i in range(n):
        for j in range(n):
            cheapest = costs[i, j] if costs[i, j] < cheapest else cheapest
    for sequence in range(bounds.size - 1):
        start, stop = bounds[sequence], bounds[sequence + 1]
        leader = 0
        for step in range(start, stop):
            entry = work[step % minimum]
            if step == start:
                for j in range(n):
                    sums[j], entry[j], began[step, j] = 0.0, -first_costs[j], start
                    best_entry[j] = entry[j] if ongoing else -np.inf
            else:
                worst = np.inf
                for j in range(n):
                    entry[j] = best_entry[leader] + sums[leader] - costs[leader, j]
                    follows[step, j], began[step, j] = leader, began[step - 1, j]
                    worst = entry[j] if entry[j] < worst else worst
                for i in range(n):
                    # With equal costs no state but the leader passes this, so a step is O(K).
                    if best_entry[i] + sums[i] - cheapest > worst:
                        for j in range(n):
                            if best_entry[i] + sums[i] - costs[i, j] > entry[j]:
                                entry[j] = best_entry[i] + sums[i] - costs[i, j]
                                follows[step, j] = i
                for j in range(n):
                    entry[j] -= sums[j]
            # The stays that may end here for the first time: at the last step, all the recent ones.
            first = step - minimum + 1
            for begin in range(first, (step if step == stop - 1 else first) + 1):
                if begin >= start:
                    entry = work[begin % minimum]
                    for j in range(n):
                        if entry[j] > best_entry[j]:
                            best_entry[j], began[step, j] = entry[j], begin
            top = -np.inf
            for j in range(n):
                sums[j] += table[step, j] if table[step, j] > FLOOR else FLOOR
                if best_entry[j] + sums[j] > top:
                    leader, top = j, best_entry[j] + sums[j]
        while stop > start:
            begin = began[stop - 1, leader]
            for step in range(begin, stop):
                path[step] = leader
            stop, leader = begin, follows[begin, leader]
