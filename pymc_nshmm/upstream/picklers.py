"""Which pickler is running. Python does not tell an object, so this reads the stack."""

import inspect
from traceback import walk_stack


def pickler_takes_closures() -> bool:
    """Whether cloudpickle or dill is running, or a copy of one inside a package such as joblib."""
    modules = (
        frame.f_globals.get("__name__", "") for frame, _ in walk_stack(inspect.currentframe())
    )
    return any({"cloudpickle", "dill"}.intersection(name.split(".")) for name in modules)
