"""How kernels are compiled and cached."""

import re
from collections.abc import Callable
from functools import cache, update_wrapper
from hashlib import sha256
from pathlib import Path
from types import FunctionType
from typing import Any

import numba

from pymc_nshmm.memory import SMALL
from pymc_nshmm.upstream import linkage, simd
from pymc_nshmm.upstream.linkage import called_by_address

_KERNELS = Path(__file__).parent


def _sources(folder: str) -> set[Path]:
    """The files of one folder of kernels, and of the folders that it imports."""
    files = set((_KERNELS / folder).glob("*.py"))
    text = "".join(file.read_text(encoding="utf-8") for file in files)
    imported = set(re.findall(r"from pymc_nshmm\.kernels\.(\w+)", text)) - {folder}
    return files.union(*map(_sources, imported))


@cache
def source_key(folder: str) -> str:
    """A hash of all that is compiled into the kernels of a folder, such as "fast".

    Numba notices edits to a cached function's own file only, not to the kernels that it calls.
    """
    generators = [Path(__file__), Path(linkage.__file__), Path(simd.__file__)]
    sources = b"".join(file.read_bytes() for file in sorted(_sources(folder)) + generators)
    constants = str((numba.config.BOUNDSCHECK, SMALL))
    return sha256(sources + constants.encode()).hexdigest()[:12]


type Compiler = Callable[[Callable[..., Any]], Any]


def _compiler(allocates: bool = False, from_python: bool = False, **options: Any) -> Compiler:
    """A decorator that compiles with numba on first use, and caches under `source_key`."""

    def compile_lazily(function: Callable[..., Any]) -> Any:
        named = FunctionType(function.__code__, function.__globals__)
        key = source_key(Path(function.__code__.co_filename).parent.name)
        update_wrapper(named, function).__qualname__ += f"_{key}"  # names the cache files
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
