"""Call a compiled function through its address, which is looked up at the first call.

Numba copies a callee into each caller and optimises it again, so a deep call compiles many times,
and a branch compiles even if it never runs. Called this way, it compiles once, and only if it runs.
"""

import inspect
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial, wraps
from typing import Any

from numba import types
from numba.core import cgutils
from numba.extending import lower_builtin, type_callable

from pymc_nshmm.upstream.changes import missing

# A function that is annotated with one of these need not be compiled for its callers to be.
_RESULTS = {
    None: types.none,
    bool: types.boolean,
    int: types.int64,
    float: types.float64,
    tuple[float, float]: types.UniTuple(types.float64, 2),
}


@contextmanager
def _numba_internals() -> Iterator[None]:
    """Blame numba's version, and give the remedy, if an attribute that is used inside is gone."""
    try:
        yield
    except AttributeError as error:
        raise missing(f"the attribute `{error.name}`", "numba") from error


@_numba_internals()
def _compile(function: Any, arguments: tuple[Any, ...]) -> Any:
    """Compile `function` for these numba argument types, and check its annotated result."""
    declared = _RESULTS.get(function.__annotations__["return"])
    function.dispatcher.compile(arguments if declared is None else declared(*arguments))
    compiled = function.dispatcher.overloads[arguments]
    # If Python called it first, numba inferred the result, and a caller could misread its bits.
    if declared not in (None, found := types.unliteral(compiled.signature.return_type)):
        raise TypeError(f"{function.__name__} returns {found}, but is annotated as {declared}.")
    return compiled


@_numba_internals()
def _address(function: Any, arguments: tuple[Any, ...]) -> int:
    """The address of the machine code of `function` for these argument types."""
    compiled = _compile(function, arguments)
    return compiled.library.get_pointer_to_function(compiled.fndesc.llvm_func_name)


def _remember(context: Any, builder: Any, find: Callable[[], int]) -> Any:
    """Generate code that calls `find` once. Pickled, it is still valid in another process."""
    name = builder.module.get_unique_name("address")
    slot = cgutils.add_global_variable(builder.module, cgutils.voidptr_t, name)
    slot.linkage, slot.initializer = "internal", cgutils.voidptr_t(None)
    with cgutils.if_unlikely(builder, cgutils.is_null(builder, builder.load(slot))):
        python = context.get_python_api(builder)
        lock = python.gil_ensure()
        finder = python.unserialize(python.serialize_object(find))
        with builder.if_then(cgutils.is_not_null(builder, finder)):
            number = python.call_function_objargs(finder, [])
            python.decref(finder)
            with builder.if_then(cgutils.is_not_null(builder, number)):
                builder.store(python.long_as_voidptr(number), slot)
                python.decref(number)
        python.gil_release(lock)
        with builder.if_then(cgutils.is_null(builder, builder.load(slot))):
            context.call_conv.return_exc(builder)  # such as Ctrl-C while it compiled
    return builder.load(slot)


def called_by_address(source: Callable[..., Any], dispatcher: Any) -> Any:
    """Stand in for a module-level function, given its compiled form. It takes no keywords."""

    @wraps(source)
    def function(*arguments: Any) -> Any:
        return dispatcher(*arguments)

    def result(*arguments: Any) -> Any:
        arguments = tuple(map(types.unliteral, arguments))
        declared = _RESULTS.get(function.__annotations__["return"])
        return (declared or _compile(function, arguments).signature.return_type)(*arguments)

    @_numba_internals()
    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        address = _remember(context, builder, partial(_address, function, signature.args))
        convention, kinds = context.call_conv, (signature.return_type, signature.args)
        callee = builder.bitcast(address, convention.get_function_type(*kinds).as_pointer())
        status, value = convention.call_function(builder, callee, *kinds, values)
        with cgutils.if_unlikely(builder, status.is_error):
            convention.return_status_propagate(builder, status)
        return value

    function.dispatcher = dispatcher  # type: ignore[attr-defined]
    result.pysig = inspect.signature(source)  # type: ignore[attr-defined]
    type_callable(function)(lambda _: result)
    lower_builtin(function, types.VarArg(types.Any))(generate)
    return function
