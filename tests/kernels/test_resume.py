"""The forward pass, stopped and resumed from its `FilterState`, against the reference."""

from itertools import pairwise

import numpy as np
import pytest

from pymc_nshmm.inference.durations import tables_to
from pymc_nshmm.kernels import reference
from pymc_nshmm.kernels.fast.filter_state import FilterState, resume_forward
from pymc_nshmm.kernels.fast.messages import DONE
from tests.kernels.problems import make_problem
from tests.kernels.test_tuned_passes import CASES

NONE = np.empty(0, np.int64)
NOT_BEGUN = FilterState(np.zeros(2, np.int64), NONE, NONE, NONE, np.empty(0, bool), np.empty(0))


@pytest.mark.parametrize("strides", [[1], [1, 5, 16, 40]], ids=["steps", "stretches"])
@pytest.mark.parametrize("case", CASES)
def test_resuming_gives_the_filter(case, strides):
    p, chain, log_emissions = make_problem(**CASES[case])
    expected = reference.predict_and_filter(chain, log_emissions)[1]
    tables = tables_to(p, len(log_emissions) + 1)
    for start, stop in pairwise(p.bounds):
        cuts = start + np.cumsum([0, *np.resize(strides, stop - start)])
        now = NOT_BEGUN
        for low, high in pairwise([*cuts[cuts < stop], stop]):
            stretch = tables._replace(group=p.group[low:high], bounds=np.array([0, high - low]))
            status, now = resume_forward(stretch, now, log_emissions[low:high])
            assert status == DONE
            found = np.bincount(now.states, np.exp(now.log_masses), expected.shape[1])
            np.testing.assert_allclose(found, expected[high - 1], atol=1e-9)


def test_an_impossible_reading_leaves_the_state():
    p, _, log_emissions = make_problem(lengths=(30,))
    tables = tables_to(p, 64)
    now = resume_forward(tables._replace(bounds=p.bounds), NOT_BEGUN, log_emissions)[1]
    one_step = tables._replace(bounds=np.array([0, 1]))
    status, after = resume_forward(one_step, now, np.full((1, 3), -np.inf))
    assert status != DONE
    np.testing.assert_equal(after, now)
