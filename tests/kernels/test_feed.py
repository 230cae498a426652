"""A feed's step, from a sequence's start and from the forward pass, against the reference."""

import numpy as np
import pytest

from pymc_nshmm.inference import NOTHING_KNOWN, ChainDraws, ChainStructure, NumericChain
from pymc_nshmm.kernels import reference
from tests.kernels.problems import make_problem
from tests.kernels.test_tuned_passes import CASES

FEEDS = CASES | {
    "a minimum, with sharp readings": {"minimum": 12, "noise": 30},
    "ongoing, with a heavy tail": CASES["ongoing, dropped"] | {"row": (0.7, 8), "noise": 30},
}


@pytest.mark.parametrize("case", FEEDS)
def test_a_feed_is_the_filter(case):
    p, chain, table = make_problem(**FEEDS[case])
    expected = reference.predict_and_filter(chain, table)[1]
    structure = ChainStructure(tuple(map(tuple, p.families[:, :2])), p.cap, p.ongoing, p.markov)
    start, stop = p.bounds[-2:]
    middle = (start + stop) // 2
    p = p._replace(group=p.group[start:middle].copy(), bounds=np.array([0, middle - start]))
    head = NumericChain(structure, p, NOTHING_KNOWN)
    draws = ChainDraws([head] * 5)  # a vector, and one more
    resumed = draws.resumed([head.filter_state(table[start:middle])] * 5, 0)
    for now, first in [(None, start), (resumed.running, middle)]:
        found = []
        for t in range(first, stop):
            predicted = draws.predict(now, int(chain.group[t]))
            now, probabilities, _ = draws.weigh(predicted, table[[t] * 5].T)
            found.append(probabilities[:, t % 5])
        np.testing.assert_allclose(found, expected[first:stop], atol=1e-9)
