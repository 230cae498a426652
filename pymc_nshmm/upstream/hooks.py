"""Run a function of ours when a public function of PyMC or ArviZ starts or returns.

They have no plug-in API for this, so it goes through ``sys.monitoring`` (PEP 669). No function is
replaced, no other code is slowed, and only the documented names of arguments are read. While a
callback runs, no other does.

Functions are given by their dotted names. Where one cannot be watched, there is a warning and
not an error, since watching starts on import.
"""

import pkgutil
import sys
import warnings
from collections.abc import Callable
from contextlib import AbstractContextManager, ExitStack
from functools import cache
from types import CodeType, FrameType
from typing import Any

from pymc_nshmm.upstream.changes import UpstreamChangedError, missing
from pymc_nshmm.upstream.frames import LIBRARIES, Arguments, code_of

# Python assigns the other four to debuggers, coverage, profilers and optimisers.
UNASSIGNED_TOOLS, NAME = (4, 3), "pymc_nshmm"
START, RETURN = sys.monitoring.events.PY_START, sys.monitoring.events.PY_RETURN
UNWIND = sys.monitoring.events.PY_UNWIND

_callbacks: dict[tuple[CodeType, int], Callable[..., None]] = {}
_open_contexts: dict[FrameType, ExitStack] = {}


def before(function: str, callback: Callable[[Arguments], None]) -> None:
    """Call ``callback(arguments)`` when `function` starts. If it raises, so does the call."""
    _watch(function, {START: lambda frame: callback(Arguments(frame))})


def after(function: str, callback: Callable[[Arguments, Any], None]) -> None:
    """Call ``callback(arguments, result)`` when `function` returns.

    An argument that is gone gives a warning, since an error would cost the user the result.
    """

    def returned(frame: FrameType, result: Any) -> None:
        try:
            callback(Arguments(frame), result)
        except UpstreamChangedError as error:
            _warn(str(error))

    _watch(function, {RETURN: returned})


def during(function: str, context: Callable[[Arguments], AbstractContextManager]) -> None:
    """Run `function` inside ``context(arguments)``."""

    def enter(frame: FrameType) -> None:
        stack = ExitStack()
        stack.enter_context(context(Arguments(frame)))
        _open_contexts[frame] = stack
        _watch_for_exceptions()

    _watch(function, {START: enter, RETURN: lambda frame, result: _leave(frame)})


def _leave(frame: FrameType) -> None:
    if (context := _open_contexts.pop(frame, None)) is not None:
        context.close()
        _watch_for_exceptions()


def _watch_for_exceptions() -> None:
    """This event cannot be set for one function, so it is on only while a context is open."""
    if (tool := _tool()) is not None:
        sys.monitoring.set_events(tool, UNWIND if _open_contexts else 0)


def _watch(function: str, callbacks: dict[int, Callable[..., None]]) -> None:
    if (tool := _tool()) is None:
        return
    try:
        code = code_of(pkgutil.resolve_name(function))
    except AttributeError, ImportError:
        error = missing(f"the function `{function}`", function.partition(".")[0])
        _warn(f"Calls of `{function}` will not be checked or completed. {error}")
        return
    for event, callback in callbacks.items():
        _callbacks[code, event] = callback
        events = sys.monitoring.get_local_events(tool, code) | event
        sys.monitoring.set_local_events(tool, code, events)


@cache
def _tool() -> int | None:
    """Take a spare tool id of ``sys.monitoring``; None, with a warning, if there is none."""
    holders = {tool: sys.monitoring.get_tool(tool) for tool in UNASSIGNED_TOOLS}
    # A reloaded module takes its own id again.
    tool = next((tool for tool, holder in holders.items() if holder in (None, NAME)), None)
    if tool is None:
        _warn(
            "pymc_nshmm needs one of sys.monitoring's spare tool ids, but "
            f"{list(holders.values())} hold them. Without one, pm.sample will not check or label "
            "its trace, and calls that mishandle the path, such as pm.compute_log_likelihood, will "
            "not be refused. Import pymc_nshmm before those tools, or turn one off."
        )
        return None
    if holders[tool] is None:  # freeing our own id would clear the events that are set on it
        sys.monitoring.use_tool_id(tool, NAME)
    sys.monitoring.register_callback(tool, START, _started)
    sys.monitoring.register_callback(tool, RETURN, _returned)
    sys.monitoring.register_callback(tool, UNWIND, lambda *_: _leave(sys._getframe(1)))
    return tool


def _started(code: CodeType, offset: int) -> None:
    _callbacks[code, START](sys._getframe(1))


def _returned(code: CodeType, offset: int, result: Any) -> None:
    _callbacks[code, RETURN](sys._getframe(1), result)


def _warn(message: str) -> None:
    warnings.warn(message, skip_file_prefixes=LIBRARIES, stacklevel=2)
