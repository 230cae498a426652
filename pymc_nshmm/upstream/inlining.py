"""Compile a large graph once, where PyTensor's numba linker would compile it twice.

To cache a graph, PyTensor wraps its function in another. Numba then optimises and assembles the
whole graph for each of the two, which is most of the time that a large gradient takes to compile.
"""

from typing import Any

from pytensor.compile.mode import Mode, get_default_mode
from pytensor.graph.fg import FunctionGraph
from pytensor.link.numba import cache
from pytensor.link.numba.dispatch import basic
from pytensor.link.numba.linker import NumbaLinker


def inlining_mode() -> Mode:
    """PyTensor's default mode, except that numba compiles a graph and its wrapper as one."""
    mode = get_default_mode()
    if type(mode.linker) is not NumbaLinker:
        return mode
    return Mode(linker=_InliningLinker(), optimizer=mode.provided_optimizer)


class _InliningLinker(NumbaLinker):
    """If PyTensor wraps the graph in some other way, this is its own linker."""

    def fgraph_convert(self, fgraph: FunctionGraph, **kwargs: Any) -> tuple:
        """The graph's (function, cache key), with a wrapper that numba can inline it into."""
        wrapper, key = super().fgraph_convert(fgraph, **kwargs)
        try:
            graph = wrapper.py_func.__globals__["jitable_func"].py_func
            # Numba does not inline a call with *args.
            arguments = ", ".join(f"args[{k}]" for k in range(len(fgraph.inputs)))
            inlined = cache.compile_numba_function_src(
                f"def inlined(*args): return graph({arguments})",
                "inlined",
                # Numba loads cached code into the module that these globals name.
                {"__name__": __name__, "graph": basic.numba_njit(graph, inline="always")},
                cache_key=f"{cache.CACHED_SRC_FUNCTIONS[wrapper.py_func]}_inline",
            )
        except AttributeError, KeyError:
            return wrapper, key
        return basic.numba_njit(inlined), key
