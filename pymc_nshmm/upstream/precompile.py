"""Make numba compile a PyTensor function now, where it would wait for the first call."""

import pickle

import cloudpickle
import numpy as np
from numba import typeof
from numba.core.dispatcher import Dispatcher
from pytensor.compile import Function


def precompile(function: Function) -> None:
    """Compile for writeable C-ordered inputs, so that chains need not each do it.

    A forked chain inherits the code, and any other loads it from numba's cache.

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


def as_chains_receive(function: Function) -> Function:
    """A copy like those that PyMC pickles for the chains' processes. It has its own data.

    PyTensor's cache key holds the strides of constants, which pickling changes for an empty or a
    broadcast array. So compiling the original would leave each chain to compile it again.
    """
    try:
        return pickle.loads(cloudpickle.dumps(function, protocol=-1))
    except pickle.PicklingError, TypeError:
        return function  # PyMC then forks, samples in one process, or says what is wrong
