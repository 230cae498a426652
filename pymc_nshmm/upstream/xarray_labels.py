"""Data for an xarray coordinate that is one thing as a pandas index, and another as an array.

xarray's public `Index` governs ``sel``. But ``resample``, ``groupby`` and ``to_index`` take the
pandas index from the private adapter that holds a coordinate's data, so that is subclassed.
"""

from collections.abc import Callable
from typing import Any, ClassVar

import numpy as np
import pandas as pd
import xarray as xr

from pymc_nshmm.upstream.changes import missing

try:
    from xarray.core.indexing import PandasIndexingAdapter
except ImportError:  # reported on use, since plain numbers, text and dates do not need it
    PandasIndexingAdapter = object  # type: ignore[assignment, misc]


class ConvertedLabels(PandasIndexingAdapter):
    """A pandas index whose values, as an array, are ``convert(index)``, which a subclass sets."""

    __slots__ = ()
    convert: ClassVar[Callable[[pd.Index], np.ndarray]]

    def __init__(self, array: pd.Index, dtype: Any = None) -> None:
        for method in ("get_duck_array", "_convert_scalar"):
            if not hasattr(PandasIndexingAdapter, method):
                raise missing(f"the method `PandasIndexingAdapter.{method}`", "xarray")
        super().__init__(array, type(self).convert(array).dtype if dtype is None else dtype)

    def to_variable[V: xr.Variable](
        self, kind: type[V], dims: Any, attrs: dict, encoding: dict | None = None
    ) -> V:
        """A `Variable` or an `IndexVariable` that holds these data as they are."""
        return kind(dims, self, attrs, encoding, fastpath=True)

    def __array__(self, dtype: Any = None, /, *, copy: bool | None = None) -> np.ndarray:
        return np.array(type(self).convert(self.array), self.dtype if dtype is None else dtype)

    def get_duck_array(self) -> np.ndarray:
        return np.asarray(self)

    def _convert_scalar(self, item: Any) -> np.ndarray:
        index = pd.Index([item], self.array.dtype, tupleize_cols=False)
        return type(self).convert(index).reshape(())
