"""What PyMC does not tell an extension is read, never changed, from its running frames."""

import inspect
from pathlib import Path
from typing import Any

import pymc as pm

# A warning skips the frames in these folders, so as to point at the user's own line.
LIBRARIES = (str(Path(pm.__file__).parent), str(Path(__file__).parent))


def arguments_of(function: str) -> dict[str, Any]:
    """The local names of PyMC's innermost running function of that name; empty if there is none."""
    frame = inspect.currentframe()
    while frame is not None:
        if frame.f_code.co_name == function and frame.f_globals["__name__"].startswith("pymc."):
            return dict(frame.f_locals)
        frame = frame.f_back
    return {}
