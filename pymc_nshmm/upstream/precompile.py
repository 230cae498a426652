"""Make numba compile a PyTensor function now, where it would wait for the first call."""

import numpy as np
from numba import typeof
from numba.core.dispatcher import Dispatcher
from pytensor.compile import Function


def precompile(function: Function) -> None:
    """Compile for writeable C-ordered inputs, so that forked chains need not each do it.

    With another backend, or if PyTensor stores numba's dispatcher elsewhere, this does nothing
    and the first call compiles. ``tests/spec/test_evaluate.py`` notices.
    """
    dispatcher = getattr(function.vm, "jit_fn", None)
    if isinstance(dispatcher, Dispatcher):
        examples = [
            cell.storage[0] if given.shared else np.empty((2,) * cell.type.ndim, cell.type.dtype)
            for given, cell in zip(function.maker.inputs, function.input_storage, strict=True)
        ]
        dispatcher.compile((typeof(tuple(examples)),))
