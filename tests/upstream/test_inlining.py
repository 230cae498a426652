"""A graph and its caching wrapper, compiled as one."""

import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt
import pytest

from pymc_nshmm.upstream.inlining import inlining_mode
from pymc_nshmm.upstream.precompile import as_chains_receive


@pytest.mark.parametrize("cached", [True, False])
def test_the_graph_is_not_compiled_apart_from_its_wrapper(cached):
    x, offset = pt.dvector("x"), pytensor.shared(np.ones(2))
    with pytensor.config.change_flags(mode="NUMBA", numba__cache=cached):
        function = pm.compile([x], [x + offset, x.sum()], mode=inlining_mode())
        copy = as_chains_receive(function)
        for each in (function, copy):
            shifted, total = each(np.array([1.0, 2.0]))
            assert (shifted.tolist(), total) == ([2, 3], 3)
    if cached:
        assert not function.vm.jit_fn.py_func.__globals__["graph"].signatures
        assert copy.vm.jit_fn.stats.cache_hits
