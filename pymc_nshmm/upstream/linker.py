"""Compile each model structure once, whatever its data.

This pays where PyMC compiles a density that holds the data, as for NUTS: it about halves the time
of many short fits. Models with only conjugate updates gain nothing.
"""

import warnings
from collections.abc import Callable
from typing import Any, ClassVar

import numpy as np
from pytensor.compile.mode import Mode, get_default_mode
from pytensor.graph.basic import Variable, clone_get_equiv
from pytensor.graph.destroyhandler import DestroyHandler
from pytensor.graph.fg import FunctionGraph
from pytensor.link.numba.linker import NumbaLinker
from pytensor.tensor import TensorConstant

from pymc_nshmm.upstream.changes import missing


def reusing_mode() -> Mode:
    """PyTensor's default mode, except that graphs that differ only in data share their code."""
    mode = get_default_mode()
    if type(mode.linker) is not NumbaLinker:
        return mode
    for method in ("fgraph_convert", "jit_compile"):
        if not hasattr(NumbaLinker, method):
            error = missing(f"the method `NumbaLinker.{method}`", "pytensor")
            warnings.warn(f"Each dataset is compiled afresh. {error}", stacklevel=2)
            return mode
    # That rewrite would write data-scaled priors into the generated code.
    rewrites = mode.excluding("local_inline_composite_constants").provided_optimizer
    return Mode(linker=_ReusingLinker(), optimizer=rewrites)


class _ReusingLinker(NumbaLinker):
    """Passes a graph's constants as arguments, so that other data reuse the machine code.

    PyTensor's own cache key includes every constant, observed data and their length among them.
    """

    compiled: ClassVar[dict[str, Callable]] = {}

    def fgraph_convert(self, fgraph: FunctionGraph, **kwargs: Any) -> tuple:
        """The graph's (function, cache key) with its constants as inputs, and their values."""
        used = (variable for node in fgraph.toposort() for variable in node.inputs)
        lifted = {variable: variable.type() for variable in used if _may_be_data(variable)}
        copies = clone_get_equiv(fgraph.inputs, fgraph.outputs, memo=dict(lifted))
        inputs = [*(copies[variable] for variable in fgraph.inputs), *lifted.values()]
        general = FunctionGraph(inputs, [copies[output] for output in fgraph.outputs], clone=False)
        # Without this, an operation could overwrite its input before another has read it.
        general.attach_feature(DestroyHandler())
        return super().fgraph_convert(general), [np.array(c.data, order="C") for c in lifted]

    def jit_compile(self, converted: tuple) -> Callable:
        """Compile the function unless its key is known, and bind this graph's constants."""
        (function, key), constants = converted
        jitted = self.compiled.get(key) or super().jit_compile((function, key))
        if key is not None:
            self.compiled[key] = jitted
        return lambda *inputs: jitted(*inputs, *constants)


def _may_be_data(variable: Variable) -> bool:
    """Tell data from the few small integers, such as axes, that shape the generated code."""
    if not isinstance(variable, TensorConstant):
        return False
    data = variable.data
    return data.dtype.kind == "f" or data.size > 8 or bool((np.abs(data) > 8).any())
