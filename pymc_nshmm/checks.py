"""Turn what a user passes into values that can be trusted, or say what is wrong."""

from collections.abc import Sequence
from numbers import Integral
from typing import Any

import numpy as np


def _plain(array: np.ndarray) -> np.ndarray:
    """C-ordered, aligned and writable, so that each kernel is compiled once."""
    return array if array.flags.carray else array.copy()


def floats(name: str, values: Any) -> np.ndarray:
    """A float64 array, with NaN where `values` is masked."""
    try:
        if isinstance(values, np.ma.MaskedArray):
            values = np.ma.filled(values.astype(float), np.nan)
        return _plain(np.asarray(values, np.float64))
    except (TypeError, ValueError) as error:
        raise ValueError(f"`{name}` must be a rectangular array of numbers: {error}") from None


def integers(name: str, values: Any) -> np.ndarray:
    """A vector of whole numbers, which may arrive as floats or booleans."""
    array = np.asarray(values)
    if array.dtype.kind not in "iub" or isinstance(values, np.ma.MaskedArray):
        array = floats(name, values)
        fractional = ~np.isfinite(array) | (array != np.round(array))
        if fractional.any():
            raise ValueError(
                f"`{name}` must hold whole numbers, but entry {np.argmax(fractional)} is "
                f"{array[fractional][0]}. Fill or round it."
            )
    if array.ndim != 1:
        raise ValueError(f"`{name}` must be a vector, but has shape {array.shape}. Flatten it.")
    return _plain(np.asarray(array, np.int64))


def require_count(value: Any, argument: str, least: int) -> None:
    """Raise unless the argument is a whole number of at least `least`."""
    if not isinstance(value, Integral) or isinstance(value, bool) or int(value) < least:
        raise ValueError(f"`{argument}` must be an integer of at least {least}, not {value!r}.")


def check_choice(argument: str, value: Any, choices: Sequence[str]) -> None:
    if not isinstance(value, str) or value not in choices:
        raise ValueError(f"`{argument}` must be one of {list(choices)}, not {value!r}.")


def check_first_stay(first_stay: Any) -> None:
    if first_stay is not None:
        check_choice("first_stay", first_stay, ["fresh", "ongoing"])


def check_shape(name: str, shape: tuple[int, ...], expected: tuple[int | str, ...]) -> None:
    """`expected` holds lengths, and letters for axes of any positive length."""
    if len(shape) != len(expected) or any(
        length < 1 or (isinstance(wanted, int) and length != wanted)
        for length, wanted in zip(shape, expected, strict=True)
    ):
        wanted_shape = str(expected).replace("'", "")
        raise ValueError(
            f"`{name}` has shape {shape}, but must have shape {wanted_shape} and not be empty. "
            "Give it one entry per state along each state axis."
        )
