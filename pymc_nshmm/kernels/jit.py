"""How kernels are compiled and cached."""

from collections.abc import Callable
from hashlib import sha256
from pathlib import Path
from typing import Any

import numba

# Numba notices edits to a cached function's own file only, not to the kernels that it calls.
SOURCE_KEY = sha256(
    b"".join(file.read_bytes() for file in sorted(Path(__file__).parent.glob("*.py")))
    + str(numba.config.BOUNDSCHECK).encode()
).hexdigest()[:12]

type Compiler = Callable[[Callable[..., Any]], Any]


def _compiler(from_python: bool = True, **options: Any) -> Compiler:
    def compile_lazily(function: Callable[..., Any]) -> Any:
        function.__qualname__ += f"_{SOURCE_KEY}"  # the cache files take this name
        # Only other kernels call a private loop, and a Python wrapper is half its compile time.
        private = not from_python or (function.__name__.startswith("_") and not options["_nrt"])
        wrappers = {"no_cfunc_wrapper": True, "no_cpython_wrapper": private}
        return numba.njit(cache=True, nogil=True, error_model="numpy", **wrappers, **options)(
            function
        )

    return compile_lazily


# Explicit, or a kernel inherits the fast-math flags of the PyTensor graph that first calls it.
kernel = _compiler(fastmath=False, _nrt=True)

# For inner loops, which allocate nothing: counting references would cost more than their work.
loop = _compiler(fastmath=False, _nrt=False)
inner = _compiler(from_python=False, fastmath=False, _nrt=False)
maker = _compiler(from_python=False, fastmath=False, _nrt=True)
inlined = _compiler(from_python=False, fastmath=False, _nrt=False, forceinline=True)

# Sums may be reordered so that they vectorise; infinities and NaN keep their meaning.
vectorised = _compiler(fastmath={"reassoc", "contract", "nsz"}, _nrt=False)
