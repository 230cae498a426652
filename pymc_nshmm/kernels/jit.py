"""How kernels are compiled and cached."""

from collections.abc import Callable
from functools import update_wrapper
from hashlib import sha256
from pathlib import Path
from types import FunctionType
from typing import Any

import numba

from pymc_nshmm.memory import SMALL
from pymc_nshmm.upstream import linkage, simd
from pymc_nshmm.upstream.linkage import called_by_address

# Numba notices edits to a cached function's own file only, not to the kernels that it calls.
_SOURCES = sorted(f for f in Path(__file__).parent.rglob("*.py") if f.name != "reference.py")
_SOURCES += [Path(linkage.__file__), Path(simd.__file__)]  # they generate code inside kernels
_SETTINGS = str((numba.config.BOUNDSCHECK, SMALL))  # constants that are compiled in
SOURCE_KEY = sha256(
    b"".join(file.read_bytes() for file in _SOURCES) + _SETTINGS.encode()
).hexdigest()[:12]

type Compiler = Callable[[Callable[..., Any]], Any]


def _compiler(allocates: bool = False, from_python: bool = False, **options: Any) -> Compiler:
    """A decorator that compiles with numba on first use, and caches under SOURCE_KEY."""

    def compile_lazily(function: Callable[..., Any]) -> Any:
        named = FunctionType(function.__code__, function.__globals__)
        update_wrapper(named, function).__qualname__ += f"_{SOURCE_KEY}"  # names the cache files
        return numba.njit(
            cache=True,
            error_model="numpy",
            no_cfunc_wrapper=True,
            no_cpython_wrapper=not from_python,  # it would be half the time to compile
            _nrt=allocates,  # counting references would cost an inner loop more than its work
            # Explicit, or it inherits `fastmath` from the PyTensor graph that first calls it.
            **{"fastmath": False, "nogil": True} | options,
        )(named)

    return compile_lazily


def kernel(function: Callable[..., Any]) -> Any:
    """The only kind that Python may call. It compiles apart from the kernels that call it."""
    return called_by_address(function, _compiler(allocates=True, from_python=True)(function))


def stage(function: Callable[..., Any]) -> Any:
    """A large or seldom needed part of a kernel. It compiles apart too, and allocates nothing."""
    return called_by_address(function, _compiler()(function))


def calls_python(function: Callable[..., Any]) -> Any:
    """A `kernel` with a `numba.objmode` block, which takes the GIL if its caller released it."""
    compiler = _compiler(allocates=True, from_python=True, nogil=False)
    return called_by_address(function, compiler(function))


# These are compiled into their callers, and only a maker allocates.
maker = _compiler(allocates=True)
loop = _compiler()
inlined = _compiler(forceinline=True)
# Sums may be reordered so that they vectorise; infinities and NaN keep their meaning.
vectorised = _compiler(fastmath={"reassoc", "contract", "nsz"})
inlined_in_sums = _compiler(forceinline=True, fastmath={"reassoc", "contract", "nsz"})
