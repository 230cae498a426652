"""Run a function of ours when a public function of PyMC or ArviZ starts or returns.

They have no plug-in API for this, so it goes through ``sys.monitoring`` (PEP 669). No function is
replaced, no other code is slowed, and only the documented names of arguments are read. While a
callback runs, no other does.
"""

import sys
from collections.abc import Callable
from contextlib import AbstractContextManager, ExitStack
from functools import cache
from types import CodeType, FrameType
from typing import Any

type Arguments = dict[str, Any]

# Python assigns the other four to debuggers, coverage, profilers and optimisers.
UNASSIGNED_TOOLS, NAME = (4, 3), "pymc_nshmm"
START, RETURN = sys.monitoring.events.PY_START, sys.monitoring.events.PY_RETURN
UNWIND = sys.monitoring.events.PY_UNWIND

_callbacks: dict[tuple[CodeType, int], Callable[..., None]] = {}
_open_contexts: dict[FrameType, ExitStack] = {}


def before(function: Callable, callback: Callable[[Arguments], None]) -> None:
    """Call ``callback(arguments)`` when `function` starts. If it raises, so does the call."""
    _watch(function.__code__, START, lambda frame: callback(dict(frame.f_locals)))


def after(function: Callable, callback: Callable[[Arguments, Any], None]) -> None:
    """Call ``callback(arguments, result)`` when `function` returns."""
    _watch(function.__code__, RETURN, lambda frame, result: callback(dict(frame.f_locals), result))


def during(function: Callable, context: Callable[[Arguments], AbstractContextManager]) -> None:
    """Run `function` inside ``context(arguments)``."""

    def enter(frame: FrameType) -> None:
        stack = ExitStack()
        stack.enter_context(context(dict(frame.f_locals)))
        _open_contexts[frame] = stack
        sys.monitoring.set_events(_tool(), UNWIND)  # it cannot be set for one function

    _watch(function.__code__, START, enter)
    _watch(function.__code__, RETURN, lambda frame, result: _leave(frame))


def _leave(frame: FrameType) -> None:
    if (context := _open_contexts.pop(frame, None)) is not None:
        context.close()
        sys.monitoring.set_events(_tool(), UNWIND if _open_contexts else 0)


def _watch(code: CodeType, event: int, callback: Callable[..., None]) -> None:
    _callbacks[code, event] = callback
    events = sys.monitoring.get_local_events(_tool(), code) | event
    sys.monitoring.set_local_events(_tool(), code, events)


@cache
def _tool() -> int:
    holders = [sys.monitoring.get_tool(tool) for tool in UNASSIGNED_TOOLS]
    # A reloaded module takes its own id again.
    free = [
        tool for tool, name in zip(UNASSIGNED_TOOLS, holders, strict=True) if name in (None, NAME)
    ]
    if not free:
        raise RuntimeError(
            f"pymc_nshmm needs one of sys.monitoring's spare tool ids, but {holders} hold them. "
            "Import it before those, or turn one off."
        )
    sys.monitoring.free_tool_id(free[0])
    sys.monitoring.use_tool_id(free[0], NAME)
    sys.monitoring.register_callback(free[0], START, _started)
    sys.monitoring.register_callback(free[0], RETURN, _returned)
    sys.monitoring.register_callback(free[0], UNWIND, lambda *_: _leave(sys._getframe(1)))
    return free[0]


def _started(code: CodeType, offset: int) -> None:
    _callbacks[code, START](sys._getframe(1))


def _returned(code: CodeType, offset: int, result: Any) -> None:
    _callbacks[code, RETURN](sys._getframe(1), result)
