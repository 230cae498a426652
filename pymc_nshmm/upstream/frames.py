"""What PyMC does not tell an extension is read, never changed, from its running frames."""

import inspect
from collections.abc import Callable, Iterator
from pathlib import Path
from types import CodeType, FrameType
from typing import Any

import pymc as pm
from pymc.model.core import BaseModel

from pymc_nshmm.upstream.changes import missing

# A warning skips the frames in these folders, so as to point at the user's own line.
LIBRARIES = (str(Path(pm.__file__).parent), str(Path(__file__).parents[1]))


class Arguments:
    """The arguments of a running call, by name, as the function has rebound them so far.

    A name that the function does not have raises `UpstreamChangedError`. So that a renamed
    argument cannot pass for an absent one, there is no ``get``.
    """

    def __init__(self, frame: FrameType) -> None:
        self._values = dict(frame.f_locals)
        self._code = frame.f_code
        self._package = frame.f_globals["__name__"].partition(".")[0]

    def __getitem__(self, name: str) -> Any:
        if name not in self._values:
            raise missing(f"the name `{name}` in `{self._code.co_qualname}`", self._package)
        return self._values[name]

    @property
    def first(self) -> Any:
        """The first argument, whatever its name."""
        return self._values.get(self._code.co_varnames[0])

    @property
    def model(self) -> pm.Model | None:
        """The model that was passed, whatever its name, or else the one on the context.

        This never raises, since it decides whether the call is any concern of ours.
        """
        context = pm.Model.get_context(error_if_none=False, allow_block_model_access=True)
        candidates = [*self._values.values(), context]
        return next((each for each in candidates if isinstance(each, BaseModel)), None)


def code_of(function: Callable) -> CodeType:
    """The code that runs a function's body, beneath any decorators."""
    return inspect.unwrap(function).__code__


def running_calls(function: Callable) -> Iterator[Arguments]:
    """The calls of `function` that are running in this thread, the innermost first."""
    code, frame = code_of(function), inspect.currentframe()
    while frame is not None:
        if frame.f_code is code:
            yield Arguments(frame)
        frame = frame.f_back


def running_call(function: Callable) -> Arguments | None:
    """The innermost running call of `function`; None if there is none."""
    return next(running_calls(function), None)
