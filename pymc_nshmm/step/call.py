"""The `pm.sample` call that is running.

PyMC tells a step method neither the model when it asks for its competence, nor what will be
stored. Both are read, never changed, from the caller's frame.
"""

import inspect
from typing import Any


def arguments_of(function: str) -> dict[str, Any]:
    """The local names of the innermost running function of that name in PyMC's sampler."""
    frame = inspect.currentframe()
    while frame is not None:
        if frame.f_code.co_name == function and frame.f_globals["__name__"].startswith("pymc."):
            return dict(frame.f_locals)
        frame = frame.f_back
    return {}
